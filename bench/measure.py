"""Timing side by side, so that a drifting machine affects both sides of a ratio."""

import random
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple


class Timing(NamedTuple):
    wall: float
    cpu: float


def interleaved(
    work: Mapping[str, Callable[[], object]], repeats: int, *, warm: bool = True
) -> dict[str, Timing]:
    """Median seconds of each, taken in turns; with `warm`, after one untimed turn."""
    seen: dict[str, list[Timing]] = {name: [] for name in work}
    for _ in range(repeats + warm):
        for name, run in work.items():
            wall, cpu = time.perf_counter(), time.process_time()
            run()
            seen[name].append(Timing(time.perf_counter() - wall, time.process_time() - cpu))
    return {
        name: Timing(*map(statistics.median, zip(*timings[warm:], strict=True)))
        for name, timings in seen.items()
    }


def two_sets(size: int) -> tuple[list[str], list[str]]:
    """Strings of 32 characters, half of them in common, in random order."""
    source = random.Random(size)
    pool = [source.randbytes(16).hex() for _ in range(size + size // 2)]
    return source.sample(pool[:size], size), source.sample(pool[size // 2 :], size)


def resident(field: str = "VmRSS") -> int:
    """Bytes of this process in memory; VmHWM is the peak. Linux only."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reset_peak() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return resident()


def report(what: str, figure: float, target: str, detail: str = "") -> None:
    print(f"{what:<58}{figure:>8.3f}   {target:<8} {detail}", flush=True)
