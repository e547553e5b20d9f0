"""Every party of a count in one process."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

from fedrw._counts import Counts
from fedrw._party import Party
from fedrw._settings import MAX_PARTIES, roster
from psi import InputError
from psi._shared import MAX_ROWS, Progress, RowError, require_rows

Rows = Iterable[Any]


@overload
def simulate(
    datasets: Mapping[str, Rows],
    *,
    protocol: str = ...,
    mode: str = ...,
    match: str = ...,
    threshold: float | None = ...,
    key_holders: Sequence[str | int] | None = ...,
    max_concurrent: int | None = ...,
    threads: int | None = ...,
    backend: str | None = ...,
    progress: Progress | None = ...,
) -> dict[str, Counts]: ...
@overload
def simulate(
    datasets: Iterable[Rows],
    *,
    protocol: str = ...,
    mode: str = ...,
    match: str = ...,
    threshold: float | None = ...,
    key_holders: Sequence[str | int] | None = ...,
    max_concurrent: int | None = ...,
    threads: int | None = ...,
    backend: str | None = ...,
    progress: Progress | None = ...,
) -> list[Counts]: ...
def simulate(
    datasets: Mapping[str, Rows] | Iterable[Rows],
    *,
    protocol: str = "auto",
    mode: str = "pairwise",
    match: str = "exact",
    threshold: float | None = None,
    key_holders: Sequence[str | int] | None = None,
    max_concurrent: int | None = 1,
    threads: int | None = None,
    backend: str | None = None,
    progress: Progress | None = None,
) -> dict[str, Counts] | list[Counts]:
    """Each party's counts, from the real protocol run on this machine.

    A list of parties' rows gives a list, in which the parties are named party-0, party-1 and
    so on. A mapping from names to rows gives a dict. `key_holders` may be names or places.
    """
    if isinstance(datasets, Mapping):
        named = dict(datasets)
    elif isinstance(datasets, Iterable) and not isinstance(datasets, str | bytes):
        listed = itertools.islice(datasets, MAX_PARTIES + 1)
        named = {f"party-{i}": rows for i, rows in enumerate(listed)}
    else:
        raise InputError("expected a list with one collection of rows for each party")
    if isinstance(key_holders, list | tuple | range):
        key_holders = [
            dict(enumerate(named)).get(h, h) if isinstance(h, int) else h for h in key_holders
        ]
    results = run_all(
        named,
        _naming,
        progress,
        protocol=protocol,
        mode=mode,
        match=match,
        threshold=threshold,
        key_holders=key_holders,
        max_concurrent=max_concurrent,
        threads=threads,
        backend=backend,
    )
    return results if isinstance(datasets, Mapping) else list(results.values())


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise InputError(f"{name}: {error}") from None


def run_all(
    named: Mapping[str, Rows],
    reading: Callable[[str], contextlib.AbstractContextManager[None]],
    progress: Progress | None,
    **options: Any,
) -> dict[str, Counts]:
    """`reading(name)` surrounds the reading of that party's rows, to say where a fault lies."""
    names, steps = roster(named), dict.fromkeys(named, 0)
    for rows in named.values():
        if isinstance(rows, str | os.PathLike):
            raise InputError("expected each party's rows, not one string; the command reads files")
        require_rows(rows)

    def join(name: str) -> Party:
        def report(done: int, total: int) -> None:
            if progress and done != steps[name]:
                steps[name] = done
                progress(sum(steps.values()), total * len(names))

        with reading(name):
            return Party(
                named[name],
                name=name,
                parties=names,
                max_peer_items=MAX_ROWS,
                progress=report,
                **options,
            )

    parties = {name: join(name) for name in named}
    # One message from each in turn, so that none pile up.
    while active := [party for party in parties.values() if not party.done]:
        for party in active:
            for recipient, message in itertools.islice(party.outgoing(), 1):
                parties[recipient].receive(party.name, message)
    return {name: party.result for name, party in parties.items()}
