"""The ServerApp's side: waiting for the parties, and passing their envelopes on."""

import contextlib
import secrets
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from flwr.app import Message
from flwr.serverapp import Grid

from fedrw import Error, LinkError, ProtocolError
from fedrw._shared import DROPOUT, Settings, require_count, require_seconds
from fl_plugins.flower._exchange import log, received, require_success, send, wait_for_nodes
from fl_plugins.flower._records import ABORT, ACTION, Fields, addressed, one
from fl_plugins.flower._sealing import Offer

_ABORT_SECONDS = 20.0


@dataclass(frozen=True)
class Summary:
    """What the server knows of a count."""

    parties: Mapping[int, str]  # The nodes that have their counts, and their names.
    missing: Mapping[int, str]  # The nodes that were left out, and why.
    round_trips: int
    bytes_relayed: int
    seconds: float


class _Relay:
    def __init__(self, grid: Grid, nodes: list[int], timeout: float, allow_missing: bool) -> None:
        self._grid, self._timeout, self._allow_missing = grid, timeout, allow_missing
        self._count, self._anonymous = secrets.token_hex(16), False
        self.names = {node: f"node-{node}" for node in nodes}
        self.missing: dict[int, str] = {}
        self.steps = self.relayed = self._idle_steps = 0

    def _send(
        self, step: int, requests: Mapping[int, Fields], timeout: float
    ) -> dict[int, Message]:
        shared = {"count": self._count, "step": step}
        return send(self._grid, ACTION, shared, requests, timeout)

    def _ask(self, requests: Mapping[int, Fields]) -> dict[int, Fields]:
        """One round trip. Returns the answers of the nodes that are still with us."""
        replies, answers = self._send(self.steps, requests, self._timeout), {}
        self.steps += 1
        for node in requests:
            with self._blaming(node):
                fields = received(replies.get(node), self._timeout, "register")
                answers[node] = require_success(fields)
        return answers

    @contextlib.contextmanager
    def _blaming(self, node: int) -> Iterator[None]:
        try:
            yield
        except Error as error:
            party = f" (party {self.names[node]})" * (self.names[node] != f"node-{node}")
            text = f"node {node}{party}: {error}"
            if isinstance(error, ProtocolError) or not (self._allow_missing or self._anonymous):
                raise type(error)(text) from None
            if self._anonymous:
                raise type(error)(f"{text}; {DROPOUT}") from None
            log.warning("Going on without %s", text)
            self.missing[node] = str(error)

    @property
    def _lost(self) -> list[str]:
        return [self.names[node] for node in self.missing]

    def run(self, proposal: Fields) -> None:
        offers, signatures = {}, []
        for node, answer in self._ask(dict.fromkeys(self.names, proposal)).items():
            with self._blaming(node):
                offers[node] = Offer.read(one(answer, "offer", bytes))
                signatures.append(one(answer, "signature", bytes))
                self.names[node] = offers[node].name
        self._anonymous = any(offer.mode == "anonymous" for offer in offers.values())
        everyone = {"offers": [o.write() for o in offers.values()], "signatures": signatures}
        requests: dict[int, Fields] = dict.fromkeys(offers, everyone | {"lost": self._lost})
        while requests:
            requests = self._route(self._ask(requests))
        if len(self.missing) == len(self.names):
            raise LinkError(f"every node failed; the first: {next(iter(self.missing.values()))}")

    def _route(self, answers: Mapping[int, Fields]) -> dict[int, Fields]:
        """Each unfinished node's next request: what the others wrote to it."""
        written, going_on = {}, []
        for node, answer in answers.items():
            with self._blaming(node):
                written[self.names[node]] = addressed(answer)
                going_on += [] if one(answer, "done", bool) else [node]
        idle = all(answer.get("idle") and not answer["done"] for answer in answers.values())
        self._idle_steps = self._idle_steps + 1 if idle else 0
        if going_on and self._idle_steps > 2:
            raise ProtocolError("every node is waiting for another")
        requests: dict[int, Fields] = {}
        for node in going_on:
            mail = {
                a: box[self.names[node]] for a, box in written.items() if self.names[node] in box
            }
            self.relayed += sum(map(len, mail.values()))
            requests[node] = {
                "peers": list(mail),
                "envelopes": list(mail.values()),
                "lost": self._lost,
            }
        return requests

    def abort(self, nodes: Collection[int]) -> None:
        """Have the nodes erase their secrets, and any counts, which others now lack."""
        with contextlib.suppress(Exception):  # The failure that led here is the one to report.
            self._send(ABORT, {node: {} for node in nodes}, min(self._timeout, _ABORT_SECONDS))


def count_duplicates(
    grid: Grid,
    *,
    parties: int,
    timeout: float = 3600,
    allow_missing: bool = False,
    mode: str | None = None,
    match: str | None = None,
) -> Summary:
    """Have exactly `parties` nodes count their duplicates. The server learns no count.

    `timeout` bounds the wait for them to connect, and each round trip. `mode` and `match` ask
    for stricter settings than the clients' own; a client refuses weaker ones.
    """
    require_count("parties", parties, least=2)
    require_seconds("timeout", timeout, 0)
    Settings(mode=mode or "pairwise", match=match or "exact")
    start = time.perf_counter()
    relay = _Relay(grid, wait_for_nodes(grid, parties, timeout), timeout, allow_missing is True)
    try:
        relay.run({"parties": parties, "mode": mode or "", "match": match or ""})
    except BaseException:
        relay.abort(relay.names)
        raise
    if relay.missing:
        relay.abort(relay.missing)
    present = {node: name for node, name in relay.names.items() if node not in relay.missing}
    return Summary(present, relay.missing, relay.steps, relay.relayed, time.perf_counter() - start)
