"""Work for other threads and processes. As a script, it forks in the midst of that work."""

import contextlib
import faulthandler
import functools
import itertools
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fedrw
import psi
from tests.support import plain_totals

MINE, THEIRS = range(0, 18_000, 2), range(0, 27_000, 3)
ROWS = [[f"{n * step % 300}" for n in range(200)] for step in (1, 2, 5)]


@functools.cache
def _items(size):
    return psi.Items(MINE[:size]), psi.Items(THEIRS[:size])


def _intersect(protocol, size):
    found = psi.intersect(*_items(size), protocol=protocol, threads=2).items
    return found == sorted(set(MINE[:size]) & set(THEIRS[:size]))


def _count(**settings):
    found = fedrw.simulate(ROWS, threads=2, **settings)
    return [counts.total.tolist() for counts in found] == plain_totals(ROWS)


JOBS = [
    functools.partial(_intersect, "ecdh", 600),
    functools.partial(_intersect, "vole", 9000),
    functools.partial(_intersect, "oprf", 300),
    functools.partial(_count, mode="anonymous"),
]


def job(number):
    """Whether the result was right."""
    return JOBS[number % len(JOBS)]()


def blinded(item):
    receiver = psi.Receiver([item])
    receiver.receive(next(psi.Sender([item]).outgoing()))
    return list(receiver.outgoing())[-1][-32:]


def _keep_busy(first, stop):
    numbers = itertools.takewhile(lambda _: not stop.is_set(), itertools.count(first))
    return all(map(job, numbers))


def _child(number):
    faulthandler.dump_traceback_later(100, exit=True)
    raise SystemExit(not job(number))


def main(forks=24, pause_ms=50, at_once=1):
    """Children are waited for `at_once` at a time, so several can fall within a first use."""
    stop, fork = threading.Event(), multiprocessing.get_context("fork")
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(stop.set)
        busy = [pool.submit(_keep_busy, first, stop) for first in (0, 2)]
        for first in range(0, forks, at_once):
            children = [fork.Process(target=_child, args=[first + n]) for n in range(at_once)]
            for child in children:
                stop.wait(pause_ms / 1000)
                child.start()
            for child in children:
                child.join()
                assert child.exitcode == 0
    assert all(work.result() for work in busy)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
