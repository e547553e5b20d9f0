"""`psi listen` and `psi connect`: one side of a run, from a file to its matching rows."""

import argparse
import dataclasses
import functools
import time
from pathlib import Path
from typing import Any

from psi._api import (
    DEFAULT_TIMEOUT,
    BucketedSide,
    Link,
    Receiver,
    Sender,
    carry,
    connect,
    listen,
    state_keys,
    two_sides,
)
from psi._base import Drafts, InputError, Stage
from psi._buckets import Keys, Workspace, require_bucketable
from psi._command import large, options, reading, recording, rows, terminal
from psi._data import Dataset, Output, open_dataset
from psi._protocols import PROTOCOLS
from psi._transport import Address, Certificate


def register(commands: Any) -> None:
    for name, role, address, about in (
        ("listen", "sender", "[HOST:]PORT", "wait for the peer (on loopback, unless HOST says)"),
        ("connect", "receiver", "HOST:PORT", "call the peer, and learn which rows match"),
    ):
        parser = commands.add_parser(name, help=about, description=about)
        parser.add_argument("address", metavar=address, help="where the listening side is")
        parser.add_argument("file", metavar="DATA", help=options.DATA_HELP)
        group = parser.add_argument_group("the link")
        group.add_argument("--identity", type=Path, metavar="KEY", help="our .key file")
        group.add_argument("--peer", type=Path, metavar="CRT", help="the peer's .crt file")
        group.add_argument("--plaintext", action="store_true", help="no encryption, no identities")
        options.add_security_flag(group)
        options.add_link_flags(group, None if name == "listen" else DEFAULT_TIMEOUT)
        group = parser.add_argument_group("the result")
        group.add_argument(
            "--role",
            choices=("receiver", "sender"),
            default=role,
            help=f"the receiver learns the result (default: {role})",
        )
        group.add_argument(
            "--out", type=options.local_name, metavar="PATH", help="gets our matching rows"
        )
        group.add_argument("--json", action="store_true", help="print the summary as JSON")
        group = parser.add_argument_group("what the sender attaches")
        reading.add_label_flag(group)
        group.add_argument(
            "--sum", metavar="NAME", help="the column to add up; implies --reveal sum"
        )
        group.add_argument(
            "--scale", type=options.whole_number, default=0, metavar="N", help="its decimal places"
        )
        group = parser.add_argument_group("settings that both sides must share")
        group.add_argument(
            "--reveal",
            choices=("items", "size", "sum"),
            default="items",
            help="the matching rows (default), only their number, or that and the sender's --sum",
        )
        group.add_argument("--both", action="store_true", help="the sender learns the result too")
        group.add_argument(
            "--aligned", action="store_true", help="both write a row for each match, in one order"
        )
        reading.add_cleaning_flags(group)
        group.add_argument(
            "--protocol",
            choices=("auto", *PROTOCOLS),
            default="auto",
            help="default: auto, by the sizes",
        )
        options.add_compact_flag(group)
        options.add_table_flags(parser)
        options.add_machine_flags(parser)
        large.add_large_flags(parser, links=True)
        parser.set_defaults(run=_run, listens=name == "listen")


def _credentials(flags: argparse.Namespace) -> dict[str, Any]:
    if flags.plaintext and not (flags.identity or flags.peer):
        return {"plaintext": True}
    if flags.plaintext or not (flags.identity and flags.peer):
        raise InputError(
            "pass --identity and --peer (see psi keygen); "
            "or, on a network that you trust, neither of them and --plaintext"
        )
    return {"identity": options.identity_of(flags), "peer": Certificate.load(flags.peer)}


class _AlignedReceiver(Receiver):
    _aligned = True


class _AlignedSender(Sender):
    _aligned = True


def _settle(flags: argparse.Namespace) -> None:
    """Spell out what some flags imply, and refuse those that cannot go together."""
    if flags.role == "receiver" and (flags.label or flags.sum or flags.scale):
        raise InputError(
            "--label, --sum and --scale are for the sender; a receiver gets the labels unasked, "
            "and the sum with --reveal sum"
        )
    if flags.sum and flags.reveal == "items":
        flags.reveal = "sum"
    if flags.role == "sender" and (
        (flags.reveal == "sum") != bool(flags.sum) or flags.scale and not flags.sum
    ):
        raise InputError("for a sum, name our column of values with --sum, and leave out --reveal")
    if flags.aligned and (flags.any or flags.reveal != "items"):
        raise InputError("--aligned pairs rows one to one, so it cannot go with --any, size or sum")
    flags.both |= flags.aligned
    gets_rows = flags.reveal == "items" and (flags.both or flags.role == "receiver")
    if gets_rows and not flags.out:
        raise InputError(
            "say where the matching rows go with --out"
            + ", or pass --reveal size" * (not flags.aligned)
        )
    if flags.out and not gets_rows:
        raise InputError("this side learns no rows to write to --out; see --role, --both, --reveal")


def _open(flags: argparse.Namespace, credentials: dict[str, Any]) -> Link:
    waits = {"timeout": flags.timeout, "silence": flags.silence}
    if flags.listens:
        return listen(
            flags.address,
            ready=lambda at: terminal.say(f"Listening on {at}"),
            **waits,
            **credentials,
        )
    terminal.say(f"Calling {Address.parse(flags.address)}")
    return connect(flags.address, **waits, **credentials)


def _read(flags: argparse.Namespace, dataset: Dataset, workspace: Workspace, stage: Stage) -> Keys:
    try:
        require_bucketable(flags.protocol, flags.reveal, bool(flags.label))
        if flags.aligned:
            raise InputError("--aligned holds the matching rows in memory, so it takes no buckets")
    except InputError:
        if workspace.budget.is_given:
            raise
        return reading.read(flags, dataset, stage, [*flags.label, *filter(None, [flags.sum])])
    return reading.read(flags, dataset, stage, workspace=workspace)


def _party(flags: argparse.Namespace, keys: Keys, stage: Stage) -> Any:
    receiver, sender = (_AlignedReceiver, _AlignedSender) if flags.aligned else (Receiver, Sender)
    party: Any = (receiver if flags.role == "receiver" else sender)(
        keys.items,
        protocol=flags.protocol,
        reveal=flags.reveal,
        both=flags.both,
        security=flags.security,
        compact=flags.compact,
        context=reading.context_of(flags),
        labels=reading.labels_of(flags, keys),
        values=keys.more[-1] if flags.sum else None,
        scale=flags.scale,
        max_peer_items=flags.max_peer_items,
        min_peer_items=flags.min_peer_items,
        threads=flags.threads,
        backend=flags.backend,
        progress=reading.following(stage, keys, lambda: party),
    )
    return party


def _run(flags: argparse.Namespace) -> None:
    start, waited = time.perf_counter(), 0.0
    address = Address.parse(flags.address)
    credentials, dataset = _credentials(flags), open_dataset(flags.file, options.dialect_of(flags))
    _settle(flags)
    identity, pin = credentials.get("identity"), credentials.get("peer")
    peer, secret = state_keys(identity, pin, address)
    command = "psi listen" if flags.listens else "psi connect"
    outputs = [Path(flags.out)] if flags.out else []
    with (
        recording.recording(
            flags, command, dataset, identity, two_sides(identity, pin)
        ) as recorder,
        large.workspace_of(flags, [dataset], outputs, secret) as workspace,
        Drafts() as drafts,
        terminal.stages() as stage,
    ):
        out = rows.start_output(flags, dataset, drafts, flags.peer) if flags.out else None
        keys = _read(flags, dataset, workspace, stage("Reading"))
        with reading.naming_rows(dataset):
            party = _party(flags, keys, stage("Matching"))
        side = BucketedSide(party, workspace, peer, keys.spilled.pieces if keys.spilled else ())
        if not side.finish_earlier_run():
            before, open_link = time.perf_counter(), functools.partial(_open, flags, credentials)
            with (
                recording.meeting(recorder, open_link, lambda: side.sizes) as link,
                reading.naming_columns(),
            ):
                waited = time.perf_counter() - before
                finish = carry(party, side, link)
            finish()
        recorder.begun = True
        recorder.fields["security"] = party.stats.security
        if keys.spilled:
            assert side.counted
            found = rows.Overview(keys.rows, side.counted.size)
            if isinstance(out, Output):
                size, written = keys.spilled.write(workspace, side.counted, out, stage("Writing"))
                found = found._replace(size=size, matching_rows=written)
        else:
            found = rows.Overview.of(flags, keys, party.result)
            if out:
                rows.write(flags, out, keys, party.result, stage("Writing"))
    stats = dataclasses.replace(party.stats, seconds=time.perf_counter() - start - waited)
    rows.summarize(flags, found, stats, recorder)
