"""The `fedrw` command."""

from collections.abc import Sequence
from importlib import metadata

from fedrw._command import simulate
from psi._shared import terminal


def main(arguments: Sequence[str] | None = None) -> int:
    parser = terminal.Parser(
        prog="fedrw", description="Count duplicates across a federation privately, and weight them."
    )
    parser.add_argument("--version", action="version", version=metadata.version("fedrw"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    simulate.register(commands)
    return terminal.run_command(parser, arguments)
