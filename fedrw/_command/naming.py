"""Party names for the files of `fedrw simulate`."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from psi import InputError
from psi._shared import unzipped


def _split(argument: str) -> tuple[str | None, Path]:
    name, equals, path = argument.partition("=")
    # A path may hold "=" too, as partitioned data sets do.
    if not equals or os.path.exists(argument) or "/" in name or os.sep in name:
        return None, Path(argument)
    if not name.strip(". "):
        raise InputError(f"{argument}: write NAME=PATH, with a name that can be a file's")
    return name, Path(path).expanduser()


def _candidates(path: Path, others: Sequence[Path]) -> list[str]:
    """Ever longer names: the stem, then with one folder more each time."""
    twins = [
        p for p in others if p.parent == path.parent and unzipped(p).stem == unzipped(path).stem
    ]
    parts = [*path.parts[1:-1], path.name if len(twins) > 1 else unzipped(path).stem]
    return ["-".join(parts[-count:]) for count in range(1, len(parts) + 1)]


def name_files(arguments: Sequence[str]) -> dict[str, Path]:
    given = [_split(argument) for argument in arguments]
    paths = [Path(os.path.abspath(path)) for _, path in given]
    for (_, a), (_, b) in itertools.combinations(given, 2):
        if a.exists() and b.exists() and a.samefile(b):
            raise InputError(f"{b}: the file is listed twice; give each party its own")
    choices = [
        [name] if name else _candidates(path, paths)
        for (name, _), path in zip(given, paths, strict=True)
    ]
    while True:
        uses = Counter(names[0].casefold() for names in choices)  # Some disks ignore case.
        clashing = [names for names in choices if uses[names[0].casefold()] > 1]
        if not clashing:
            return {names[0]: path for names, (_, path) in zip(choices, given, strict=True)}
        if all(len(names) == 1 for names in clashing):
            raise InputError(f"two parties are named {clashing[0][0]}; name each with NAME=PATH")
        for names in clashing:
            del names[: len(names) > 1]
