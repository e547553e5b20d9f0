"""`psi index`, `psi serve` and `psi query`: many small queries against one large prepared set."""

import argparse
import functools
from pathlib import Path
from typing import Any

from psi._api import (
    DEFAULT_IDLE,
    DEFAULT_MAX_QUERY,
    DEFAULT_TIMEOUT,
    Index,
    Receiver,
    connect,
    key_path,
    require_savable,
    run,
    serve,
    two_sides,
)
from psi._base import Drafts, InputError, require_not_input
from psi._command import options, reading, recording, rows, terminal
from psi._data import open_dataset
from psi._transport import Address, Certificate


def register(commands: Any) -> None:
    def command(name: str, about: str, work: Any) -> Any:
        parser = commands.add_parser(name, help=about, description=about)
        parser.set_defaults(run=work)
        return parser

    path: dict[str, Any] = {"required": True, "type": Path}
    index = command("index", "prepare a large set for queries, under a new key", _index)
    index.add_argument("file", metavar="DATA", help=options.DATA_HELP)
    index.add_argument("--out", **path, metavar="INDEX", help="the key goes to INDEX.key")
    index.add_argument(
        "--max-query", type=int, default=DEFAULT_MAX_QUERY, metavar="N", help="default: 2^24 items"
    )
    reading.add_label_flag(index)

    server = command("serve", "answer queries to an index from known receivers", _serve)
    server.add_argument("address", metavar="[HOST:]PORT", help="where to listen")
    server.add_argument("index", type=Path, metavar="INDEX", help="from psi index")
    server.add_argument("--identity", **path, metavar="KEY", help="our .key file")
    server.add_argument(
        "--peer", **path, nargs="+", action="extend", metavar="CRT", help="receivers"
    )
    server.add_argument(
        "--limit", required=True, type=int, metavar="N", help="items that each may ask about in all"
    )
    options.add_least_flag(server)
    options.add_record_flags(server, "a folder for the signed record of each query")
    server.add_argument("--usage", type=Path, metavar="FILE", help="default: INDEX.usage")
    server.add_argument(
        "--idle",
        type=float,
        default=DEFAULT_IDLE,
        metavar="SECONDS",
        help=f"how long a receiver may send and take no message (default: {DEFAULT_IDLE})",
    )

    query = command("query", "learn which of our rows are in a server's index", _query)
    query.add_argument("address", metavar="HOST:PORT", help="the server's")
    query.add_argument("file", metavar="DATA", help=options.DATA_HELP)
    query.add_argument("--identity", **path, metavar="KEY", help="our .key file")
    query.add_argument("--peer", **path, metavar="CRT", help="the server's .crt file")
    query.add_argument(
        "--out",
        required=True,
        type=options.local_name,
        metavar="PATH",
        help="gets our matching rows",
    )
    query.add_argument("--cache", **path, metavar="INDEX", help="our copy of the server's index")
    query.add_argument("--refresh", action="store_true", help="fetch the index again")
    query.add_argument("--json", action="store_true", help="print the summary as JSON")
    options.add_link_flags(query, DEFAULT_TIMEOUT)
    for parser in index, query:
        reading.add_cleaning_flags(parser)
        options.add_table_flags(parser)
    for parser in index, server, query:
        options.add_machine_flags(parser)


def _require_index_name(path: Path) -> None:
    if path.suffix != ".index":  # So that neither it nor its key can replace another kind of file.
        raise InputError(f"{path}: the name of an index must end in .index")


def _index(flags: argparse.Namespace) -> None:
    _require_index_name(flags.out)
    dataset = open_dataset(flags.file, options.dialect_of(flags))
    for output in flags.out, key_path(flags.out):
        require_not_input(output, dataset.paths)
    require_savable(flags.out, with_key=True)
    with terminal.stages() as stage, reading.naming_rows(dataset):
        keys, progress = (
            reading.read(flags, dataset, stage("Reading"), flags.label),
            stage("Indexing"),
        )
        progress.advance(rows=keys.rows)
        index = Index.build(
            keys.items,
            labels=reading.labels_of(flags, keys),
            max_query=flags.max_query,
            context=reading.context_of(flags),
            threads=flags.threads,
            backend=flags.backend,
            progress=progress,
        )
    index.save(flags.out)
    terminal.say(
        f"Wrote {len(index):,} tags to {flags.out}, and their key to {key_path(flags.out)}"
    )


def _serve(flags: argparse.Namespace) -> None:
    index = Index.load(flags.index)
    serve(
        index,
        flags.address,
        identity=options.identity_of(flags),
        peers=list(map(Certificate.load, flags.peer)),
        limit=flags.limit,
        usage=flags.usage or f"{flags.index}.usage",
        min_peer_items=flags.min_peer_items,
        records=options.records_of(flags),
        idle=flags.idle,
        threads=flags.threads,
        backend=flags.backend,
        ready=lambda at: terminal.say(f"Listening on {at}, with {len(index):,} items"),
    )


def _query(flags: argparse.Namespace) -> None:
    address = Address.parse(flags.address)
    dataset = open_dataset(flags.file, options.dialect_of(flags))
    _require_index_name(flags.cache)
    require_not_input(flags.cache, dataset.paths, "--cache")
    if Path(flags.out).resolve() == flags.cache.resolve():
        raise InputError(f"{flags.out}: --out and --cache name the same file")
    identity, peer = options.identity_of(flags), Certificate.load(flags.peer)
    cached = Index.load(flags.cache) if flags.cache.exists() and not flags.refresh else None
    if cached is None:
        require_savable(flags.cache, with_key=False)
    parties = two_sides(identity, peer)
    with (
        recording.recording(flags, "psi query", dataset, identity, parties) as recorder,
        Drafts() as drafts,
        terminal.stages() as stage,
    ):
        out = rows.start_output(flags, dataset, drafts, flags.peer, flags.cache)
        keys = reading.read(flags, dataset, stage("Reading"))
        receiver: Receiver = Receiver(
            keys.items,
            protocol="oprf",
            index=cached,
            context=reading.context_of(flags),
            max_peer_items=flags.max_peer_items,
            min_peer_items=flags.min_peer_items,
            threads=flags.threads,
            backend=flags.backend,
            progress=reading.following(stage("Querying"), keys, lambda: receiver),
        )
        terminal.say(f"Calling {address}")
        waits: dict[str, Any] = {"timeout": flags.timeout, "silence": flags.silence}
        call = functools.partial(connect, str(address), identity=identity, peer=peer, **waits)
        with (
            recording.meeting(
                recorder, call, lambda: (keys.items.distinct, receiver._session.announced)
            ) as link,
            reading.naming_columns(),
        ):
            result = run(receiver, link)
        recorder.fields["security"] = result.stats.security
        # First, or a second fetch would show the server that a damaged label had matched.
        if cached is None and receiver.index is not None:
            receiver.index.save(flags.cache)
        rows.write(flags, out, keys, result, stage("Writing"))
    rows.summarize(flags, rows.Overview.of(flags, keys, result), result.stats, recorder)
