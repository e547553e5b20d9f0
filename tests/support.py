"""Transports in memory, and the plain computations that results are checked against."""

import itertools
import json
import random
from collections import Counter
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[1]


def fixed_seeds(module="psi._primitives.randomness", first=1):
    """In this block, each seed that the module draws is the next byte from `first`, repeated."""
    numbers = itertools.count(first)
    return mock.patch(f"{module}.os", urandom=lambda size: bytes([next(numbers)]) * size)


def exchange(receiver, sender):
    """Run two psi parties to the end. Returns what each of them sent."""
    sent = [], []
    while not (receiver.done and sender.done):
        before = sum(map(len, sent))
        for log, source, target in (sent[0], receiver, sender), (sent[1], sender, receiver):
            for message in source.outgoing():
                log.append(message)
                target.receive(message)
        assert sum(map(len, sent)) > before, "both sides wait"
    return sent


def relay(parties, between=lambda party: party):
    """Run fedrw parties in lock step, as a server would. Returns each round's messages."""
    rounds = []
    while not all(party.done for party in parties.values()):
        rounds.append([(n, to, m) for n, party in parties.items() for to, m in party.outgoing()])
        assert rounds[-1], "all parties wait"
        parties.update({name: between(party) for name, party in parties.items()})
        for name, to, message in rounds[-1]:
            parties[to].receive(name, message)
    return rounds


def read_jsonl(path):
    with open(path, encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def deal(rows, parties, seed=0):
    rows = random.Random(seed).sample(rows, len(rows))
    return [rows[i::parties] for i in range(parties)]


def plain_totals(datasets):
    counter = Counter(row for rows in datasets for row in rows)
    return [[counter[row] for row in rows] for rows in datasets]
