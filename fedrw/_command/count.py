"""`fedrw count`: one party's file in, the same rows with counts and weights out."""

import argparse
from pathlib import Path
from typing import Any

from fedrw._command import report, samples, summary
from fedrw._count import DEFAULT_CONCURRENT, count
from fedrw._federation import Federation
from psi import InputError
from psi._shared import (
    DEFAULT_TIMEOUT,
    Drafts,
    format_of,
    open_table,
    options,
    require_not_input,
    terminal,
)


def register(commands: Any) -> None:
    about = "run one party of a federation, with its peers over the network"
    parser = commands.add_parser("count", help=about, description=about)
    parser.add_argument("file", type=Path, metavar="FILE")
    group = parser.add_argument_group("the federation")
    group.add_argument("--identity", required=True, type=Path, metavar="KEY", help="our .key file")
    group.add_argument(
        "--federation",
        type=Path,
        default=Path("federation.toml"),
        metavar="FILE",
        help="default: federation.toml",
    )
    group.add_argument("--state", type=Path, metavar="DIR", help="keeps finished pairs for reruns")
    group.add_argument(
        "--allow-missing", action="store_true", help="go on without absent or lost parties"
    )
    group.add_argument("--bind", metavar="[HOST:]PORT", help="listen here, not on our address")
    group.add_argument(
        "--max-concurrent",
        type=int,
        default=DEFAULT_CONCURRENT,
        metavar="N",
        help=f"pairs in progress at a time (default: {DEFAULT_CONCURRENT})",
    )
    options.add_link_flags(group, DEFAULT_TIMEOUT)
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out", required=True, type=options.file_path, metavar="FILE", help=".jsonl or .parquet"
    )
    samples.add_output_flags(group)
    options.add_table_flags(parser)
    options.add_machine_flags(parser)
    parser.set_defaults(run=_run)


def _run(flags: argparse.Namespace) -> None:
    table = open_table(flags.file, options.dialect_of(flags))
    require_not_input(flags.out, inputs := [flags.file, flags.identity, flags.federation])
    listed = Federation.load(flags.federation)
    samples.require_scheme(flags.scheme, listed.settings)
    named = format_of(flags.out)
    if named not in (None, "parquet", *([] if flags.parquet else ["jsonl", "json"])):
        raise InputError(
            f"{flags.out}: the suffix is not that of the output; use .jsonl or .parquet"
        )
    parquet = named == "parquet" if named else samples.wants_parquet(table, flags)
    columns = options.columns_of(flags)
    with Drafts() as drafts, terminal.progress_bar("Counting") as progress:
        out = drafts.open(flags.out, table.mode)
        page = report.start(flags, drafts, inputs, [flags.out])
        with table.locating():
            counts = count(
                samples.read(table, columns),
                federation=flags.federation,
                identity=flags.identity,
                columns=samples.record_keys(columns),
                state=flags.state,
                allow_missing=flags.allow_missing,
                bind=flags.bind,
                timeout=flags.timeout,
                silence=flags.silence,
                max_concurrent=flags.max_concurrent,
                max_peer_items=flags.max_peer_items,
                threads=flags.threads,
                backend=flags.backend,
                progress=progress,
            )
        samples.write(table, counts, flags.scheme, flags.out, out, parquet=parquet)
        names = [member.name for member in listed.members]
        ours = summary.figures(
            counts, listed.settings, names, flags.scheme, counts.stats.seconds, flags.out
        )
        found = summary.whole([ours], listed.settings, flags.scheme, simulated=False)
        if page:
            again = {counts.name: samples.read(table, columns)}
            report.write(flags, page, found, again)
    summary.show(found, flags)
