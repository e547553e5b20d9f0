"""One round trip between the server and its nodes, with errors that never carry a row."""

import logging
import time
import traceback
from collections.abc import Mapping
from typing import Any

from flwr.app import Context, Message
from flwr.serverapp import Grid

from fedrw import Error, InputError, LinkError, ProtocolError
from fl_plugins.flower._records import Fields, content, fields_of, one
from fl_plugins.llm import BudgetSpent

log = logging.getLogger("fedrw")
_KINDS = {kind.__name__: kind for kind in (ProtocolError, LinkError, BudgetSpent, InputError)}


def for_node(value: Any, context: Context) -> Any:
    return value(context) if callable(value) else value


def frames(error: BaseException) -> str:
    """A traceback without the error's text."""
    return "".join(traceback.format_tb(error.__traceback__))


def failure(error: BaseException) -> Fields:
    """Flower would pass any exception's text to the server. Only ours never hold a row."""
    ours = isinstance(error, Error)
    text = str(error) if ours else f"{type(error).__name__}; see the traceback in the node's log"
    log.error("The request failed: %s\n%s", text, frames(error))
    kind = next((name for name, kind in _KINDS.items() if isinstance(error, kind)), "InputError")
    return {"error": text, "kind": kind}


def wait_for_nodes(grid: Grid, parties: int, timeout: float) -> list[int]:
    deadline = time.monotonic() + timeout
    while len(nodes := sorted(grid.get_node_ids())) < parties:
        if time.monotonic() >= deadline:
            raise LinkError(f"only {len(nodes)} of {parties} nodes connected within {timeout:g} s")
        time.sleep(min(1, timeout))
    if len(nodes) > parties:
        raise InputError(f"{len(nodes)} nodes are connected, but parties is {parties}")
    return nodes


def send(
    grid: Grid, action: str, shared: Fields, requests: Mapping[int, Fields], timeout: float
) -> dict[int, Message]:
    messages = [
        Message(content({**shared, **fields}), node, f"query.{action}")
        for node, fields in requests.items()
    ]
    return {r.metadata.src_node_id: r for r in grid.send_and_receive(messages, timeout=timeout)}


def received(reply: Message | None, timeout: float, registration: str) -> Fields:
    if reply is None:
        raise LinkError(f"it did not answer within {timeout:g} s")
    if reply.has_error():  # Its text is not ours, so it is not passed on.
        raise LinkError(
            f"it failed with Flower's error {reply.error.code}; "
            f"is it running, and does its app call {registration}?"
        )
    return fields_of(reply)


def require_success(fields: Fields) -> Fields:
    if "error" in fields:
        text = "".join(filter(str.isprintable, one(fields, "error", str)[:500]))
        raise _KINDS.get(one(fields, "kind", str), LinkError)(text)
    return fields
