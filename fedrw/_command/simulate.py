"""`fedrw simulate`: several parties' files in, the same rows with counts and weights out."""

import argparse
import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fedrw._command import report, samples, summary
from fedrw._command.naming import name_files
from fedrw._command.settings import add_settings_flags, settings_of
from fedrw._simulate import run_all
from psi import InputError
from psi._shared import Drafts, format_of, open_table, options, require_not_input, terminal


def register(commands: Any) -> None:
    about = "run every party on this machine, over the real protocol"
    parser = commands.add_parser("simulate", help=about, description=about)
    parser.add_argument("files", nargs="+", metavar="[NAME=]FILE", help="one for each party")
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="gets NAME.jsonl or NAME.parquet"
    )
    samples.add_output_flags(group)
    add_settings_flags(parser)
    options.add_table_flags(parser, per_party=True)
    options.add_machine_flags(parser)
    parser.set_defaults(run=_run)


@contextlib.contextmanager
def _folder(path: Path) -> Iterator[None]:
    """Make a folder, and take it away again if the run fails."""
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    if not made and not path.is_dir():
        raise InputError(f"{path}: --out must be a folder, and this is a file")
    if made and format_of(path):
        raise InputError(f"{path}: --out must be a folder, which gets a file for each party")
    try:
        path.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            for folder in made:
                folder.rmdir()
        raise


def _common_labels(columns: Sequence[Sequence[str]]) -> Sequence[str]:
    """Nothing if the parties' columns correspond by name; otherwise they do by order."""
    if len({max(len(names), 1) for names in columns}) > 1:
        raise InputError("every party needs the same number of --column, or nothing could match")
    if len({frozenset(samples.record_keys(names) or ()) for names in columns}) == 1:
        return ()
    warnings.warn(
        "the parties' columns differ in name, so they are paired in the order given; "
        "`fedrw count` needs the same names",
        stacklevel=1,
    )
    return columns[0]


def _run(flags: argparse.Namespace) -> None:
    if len(flags.files) < 2:
        raise InputError(f"{flags.files[0]}: one party only; give a file for each of two or more")
    paths = name_files(flags.files)
    settings = settings_of(flags)
    samples.require_scheme(flags.scheme, settings)
    options.check_parties(flags, list(paths))
    tables = {name: open_table(p, options.dialect_of(flags, name)) for name, p in paths.items()}
    parquet = {name: samples.wants_parquet(table, flags) for name, table in tables.items()}
    outputs = {n: flags.out / f"{n}.{'parquet' if parquet[n] else 'jsonl'}" for n in tables}
    for output in outputs.values():
        require_not_input(output, paths.values())
    columns = {name: options.columns_of(flags, name, list(paths)) for name in paths}
    labels = _common_labels(list(columns.values()))
    rows = {name: samples.read(table, columns[name], labels) for name, table in tables.items()}
    with _folder(flags.out), Drafts() as drafts, terminal.progress_bar("Counting") as progress:
        page = report.start(flags, drafts, paths.values(), outputs.values())
        files = {name: drafts.open(outputs[name], table.mode) for name, table in tables.items()}
        results = run_all(
            rows,
            lambda name: tables[name].locating(),
            progress,
            **settings.fields(),
            max_concurrent=1,
            threads=flags.threads,
            backend=flags.backend,
        )
        for name, table in tables.items():
            samples.write(
                table,
                results[name],
                flags.scheme,
                outputs[name],
                files[name],
                parquet=parquet[name],
            )
        # The parties took turns, so each is charged its own computing and not the wall time.
        parties = [
            summary.figures(
                counts,
                settings,
                list(paths),
                flags.scheme,
                sum(counts.stats.phases.values()),
                outputs[name],
            )
            for name, counts in results.items()
        ]
        found = summary.whole(parties, settings, flags.scheme, simulated=True)
        if page:
            again = {
                name: samples.read(table, columns[name], labels) for name, table in tables.items()
            }
            report.write(flags, page, found, again)
    summary.show(found, flags)
