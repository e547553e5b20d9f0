"""Both sides of a run in one process."""

import dataclasses
import itertools
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from psi._items import MAX_ROWS, Items
from psi._parties import Receiver, Sender
from psi._result import Result
from psi._session import Progress


def intersect(
    mine: Iterable[Any] | Items,
    theirs: Iterable[Any] | Items,
    *,
    protocol: str = "auto",
    reveal: str = "items",
    threads: int | None = None,
    backend: str | None = None,
    progress: Progress | None = None,
) -> Result:
    """What the holder of `mine` learns from a real run against the holder of `theirs`.

    `progress(done, total)` is called after each step. `stats.phases` adds up both sides.
    """
    start = time.perf_counter()
    steps: dict[int, tuple[int, int]] = {}

    def options(side: int) -> dict[str, Any]:
        def report(done: int, total: int) -> None:
            steps[side] = done, total
            if progress and len(steps) == 2:
                progress(steps[0][0] + steps[1][0], steps[0][1] + steps[1][1])

        return {
            "protocol": protocol,
            "reveal": reveal,
            "both": reveal == "counts",
            "max_peer_items": MAX_ROWS,
            "threads": threads,
            "backend": backend,
            "progress": report,
        }

    receiver, sender = Receiver(mine, **options(0)), Sender(theirs, **options(1))
    phases = Counter({"hash": time.perf_counter() - start})
    # One message each way in turn, so that neither side's pile up.
    while not (receiver.done and sender.done):
        for source, target in (receiver, sender), (sender, receiver):
            for message in itertools.islice(source.outgoing(), 1):
                target.receive(message)
    result = receiver.result
    phases.update(receiver.stats.phases)
    phases.update(sender.stats.phases)
    seconds = time.perf_counter() - start
    result.stats = dataclasses.replace(result.stats, seconds=seconds, phases=dict(phases))
    return result
