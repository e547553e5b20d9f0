"""The `psi` command."""

from collections.abc import Sequence

from psi._command import bench, keygen, lookup, match, terminal


def main(arguments: Sequence[str] | None = None) -> int:
    about = "Find the rows that two sides have in common, and show each other nothing else."
    return terminal.run_command(
        "psi", about, [keygen.register, match.register, lookup.register, bench.register], arguments
    )
