"""How a side reports to bench.peers."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from bench.measure import resident


def timed(work: Callable[[], object], report: str) -> None:
    """Say that imports and connections are done, wait for the word, and time `work`."""
    print("\nready", flush=True)
    sys.stdin.readline()
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    figures = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    figures["peak"] = resident("VmHWM")
    Path(report).write_text(json.dumps(figures))
