"""`fedrw count`: one party's file in, the same rows with counts and weights out."""

import argparse
from pathlib import Path
from typing import Any

from fedrw._command import report, summary
from fedrw._command.held_out import add_held_out_flag, open_held_out, take_held_out_flags
from fedrw._command.output import add_out_flag, add_output_flags, annotation_of, format_for
from fedrw._command.settings import add_chat_flag
from fedrw._matching import Rows
from fedrw._running import (
    DEFAULT_CONCURRENT,
    Exposure,
    Federation,
    Membership,
    OwnChoices,
    disclosed,
    terms,
)
from psi import InputError
from psi._api import DEFAULT_TIMEOUT
from psi._base import Drafts, lies_in, overwriting, require_not_input, require_writable
from psi._command import large, options, terminal
from psi._data import open_dataset, rehearse


def add_federation_flags(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("the federation")
    group.add_argument("--identity", required=True, type=Path, metavar="KEY", help="our .key file")
    group.add_argument(
        "--federation",
        type=Path,
        default=Path("federation.toml"),
        metavar="FILE",
        help="default: federation.toml",
    )
    group.add_argument("--bind", metavar="[HOST:]PORT", help="listen here, not on our address")
    return group


def register(commands: Any) -> None:
    about = "run one party of a federation, with its peers over the network"
    shared = "What all parties share, such as --match and --unit, is set by `fedrw federation`"
    parser = commands.add_parser("count", help=about, description=f"{about}. {shared}")
    parser.add_argument("file", metavar="DATA", help=options.DATA_HELP)
    add_held_out_flag(parser, "DATA", "our test set")
    group = add_federation_flags(parser)
    group.add_argument(
        "--expect", metavar="FINGERPRINT", help="refuse any terms but these, before connecting"
    )
    group.add_argument(
        "--dry-run",
        action="store_true",
        help="with all peers, check data and terms and say what a count would disclose and cost",
    )
    group.add_argument(
        "--allow-missing", action="store_true", help="go on without absent or lost parties"
    )
    group.add_argument(
        "--max-concurrent",
        type=int,
        default=DEFAULT_CONCURRENT,
        metavar="N",
        help=f"pairs in progress at a time (default: {DEFAULT_CONCURRENT})",
    )
    add_chat_flag(group)
    options.add_security_flag(group)
    options.add_link_flags(group, DEFAULT_TIMEOUT)
    group = parser.add_argument_group("output")
    add_out_flag(group)
    add_output_flags(group)
    report.add_report_flags(group)
    group.add_argument(
        "--save-counts", type=options.file_path, metavar="FILE", help="for fedrw weigh, or Python"
    )
    options.add_table_flags(parser)
    options.add_machine_flags(parser)
    large.add_large_flags(parser, "keeps finished pairs for reruns, and ", links=True)
    parser.set_defaults(run=_run)


def _require_savable(flags: argparse.Namespace, inputs: list[Path]) -> None:
    require_not_input(flags.save_counts, inputs, "--save-counts")
    if any(
        lies_in(flags.save_counts, Path(p)) for p in (flags.out, flags.report, flags.record) if p
    ):
        raise InputError(f"{flags.save_counts}: another output would replace it; keep them apart")
    require_writable(flags.save_counts, kind=overwriting.COUNTS)


def _run(flags: argparse.Namespace) -> None:
    test_flags = take_held_out_flags(flags)
    dataset, out = open_dataset(flags.file, options.dialect_of(flags)), Path(flags.out)
    tests = open_held_out(test_flags, dataset)
    inputs = [path for data in (dataset, *tests.datasets) for path in data.paths]
    inputs += flags.identity, flags.federation
    require_not_input(out, inputs)
    if flags.save_counts:
        _require_savable(flags, inputs)
    listed = Federation.load(flags.federation)
    annotation = annotation_of(flags, listed.settings, held_out=bool(flags.held_out))
    settings = listed.settings_for(flags.chat, annotation.scheme, flags.security)
    for line in terms.in_words(listed, settings):
        terminal.say(line)
    terms.require_expected(listed, settings, flags.expect)
    identity = options.identity_of(flags)
    own = OwnChoices.among(vars(flags) | {"scheme": annotation.scheme, "split": annotation.split})
    command, outputs = "fedrw count" + " --dry-run" * flags.dry_run, [out, flags.report or out]
    with (
        options.recorder_of(flags, command, identity, dataset) as recorder,
        large.workspace_of(flags, [dataset], outputs, identity._key) as workspace,
        Drafts() as drafts,
        terminal.stages() as stage,
    ):
        membership = Membership(listed, identity, own, workspace, recorder)
        output = annotation.output(dataset, out, drafts, format_for(flags, dataset))
        page = report.start(flags, drafts, inputs, [out])
        rehearse([output], stage("Checking"), workspace.threads)
        columns, reading = options.columns_of(flags), stage("Reading")
        rows = Rows(dataset, columns, (), annotation.reserved, reading)
        membership.read(rows, tests.rows(columns, reading), None, stage("Counting"))
        if flags.dry_run:
            drafts.discard()
            found = membership.rehearse() | {"record": recorder.finish()}
        else:
            result = membership.count()
            if flags.save_counts:
                result.whole().save(flags.save_counts)
            (totals,) = annotation.write([output], [result], stage("Writing"), workspace)
            told = disclosed(Exposure.of(result), settings, [m.name for m in listed.members])
            ours = summary.figures(result, totals, told, annotation, out, simulated=False)
            found = summary.whole([ours], settings, annotation.scheme, simulated=False)
            found["record"] = recorder.finish()
            if page:
                report.write(flags, page, found, {result.counts.name: rows}, chat=settings.chat)
    (summary.show_forecast if flags.dry_run else summary.show)(found, flags)
