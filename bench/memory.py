"""Each side's peak memory, in a process of its own."""

import multiprocessing
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Thread

import psi
from bench.measure import report, reset_peak, resident, two_sets


def _side(role: int, pipe: Connection, protocol: str, size: int, target: str) -> None:
    items = two_sets(size)[role]
    psi.intersect(items[:9000], items[:9000], protocol=protocol)
    before, inbox = reset_peak(), SimpleQueue[bytes]()
    party = (psi.Receiver, psi.Sender)[role](items, protocol=protocol, threads=1)

    def read() -> None:
        while message := pipe.recv_bytes():
            inbox.put(message)

    (reader := Thread(target=read)).start()
    while True:
        for message in party.outgoing():
            pipe.send_bytes(message)
        if party.done:
            break
        party.receive(inbox.get())
    pipe.send_bytes(b"")
    reader.join()
    name = type(party).__name__.lower()
    report(
        f"  peak bytes an item above the input, {name}",
        (resident("VmHWM") - before) / size,
        target,
    )


def each_side(protocol: str, size: int, target: str) -> None:
    spawn = multiprocessing.get_context("spawn")
    sides = [
        spawn.Process(target=_side, args=(*side, protocol, size, target))
        for side in enumerate(spawn.Pipe())
    ]
    for side in sides:
        side.start()
    for side in sides:
        side.join()
