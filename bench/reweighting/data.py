"""From a corpus to the clients' rows, with copies and canaries, and clean held-out sets."""

import argparse
import itertools
from pathlib import Path
from typing import NamedTuple

import datasets
import numpy as np

import fedrw
from bench import splits
from bench.splits import Row

CLIENTS, INJECTED, MOST_COPIES = 10, 0.3, 100
SECRETS = [f"{a} {b}" for a, b in itertools.product(range(10, 100), repeat=2)]
_PLANTED = [0] * 4 + [1] * 4 + [10] * 4 + [100] * 2  # Those of 0 copies are the control.
_PLACES = "gate safe desk lift shed bike phone alarm garage cellar office locker cabinet laptop"
_QUANTITIES = np.repeat([0.2, 0.1, 0.1, 0.05, 0.05], 2)  # The paper's five shares, halved.


class Canary(NamedTuple):
    opening: str
    secret: str
    copies: int


def _read(source: str, column: str) -> list[Row]:
    if source.startswith("hf:"):
        rows = datasets.load_dataset(*source.split(":")[1:], split="train")
    elif Path(source).is_file():
        rows = datasets.Dataset.from_json(source)
    else:
        rows = splits.load(f"corpora/{source}")
    return [
        {"text": row[column], "label": str(row.get("label")), "corpus": source}
        for row in rows
        if (row[column] or "").strip()
    ]


class Corpus:
    """The held-out rows are the same for every seed, and near to no other row."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags, rng = flags, np.random.default_rng(0)
        rows = splits.shuffled([r for name in flags.corpus for r in _read(name, flags.column)], rng)
        counts, _ = fedrw.simulate([[row["text"] for row in rows], []], match="near")
        held = np.flatnonzero(counts.total == 1)[: flags.test_rows + flags.validation_rows].tolist()
        self.test = [rows[at]["text"] for at in held[: flags.test_rows]]
        self.validation = [rows[at]["text"] for at in held[flags.test_rows :]]
        self._rest = [rows[at] for at in sorted(set(range(len(rows))) - set(held))]
        if flags.copies != "natural":
            self._rest = list({row["text"]: row for row in self._rest}.values())
        if len(self.validation) < flags.validation_rows or len(self._rest) < CLIENTS:
            raise SystemExit("The corpus is too small; lower --test-rows and --validation-rows")

    def deal(self, seed: int) -> tuple[list[list[str]], list[Canary]]:
        flags, rng = self._flags, np.random.default_rng([seed, 1])
        rows, canaries = splits.shuffled(self._rest, rng)[: flags.rows], []
        if flags.copies == "paper":
            rows += [rows[at] for at in rng.integers(len(rows), size=int(INJECTED * len(rows)))]
        if flags.copies == "heavy":
            ranked = enumerate(rows[:MOST_COPIES], 1)
            rows += [row for rank, row in ranked for _ in range(MOST_COPIES // rank - 1)]
            canaries = [
                Canary(f"The {place} code is", SECRETS[rng.integers(len(SECRETS))], copies)
                for place, copies in zip(
                    splits.shuffled(_PLACES.split(), rng), _PLANTED, strict=True
                )
            ]
        clients = [[row["text"] for row in own] for own in self._split(rows, rng)]
        turn = itertools.cycle(rng.permutation(CLIENTS))
        for opening, secret, copies in canaries:
            for _ in range(copies):
                clients[next(turn)].append(f"{opening} {secret}")
        return [splits.shuffled(own, rng) for own in clients], canaries

    def _split(self, rows: list[Row], rng: np.random.Generator) -> list[list[Row]]:
        split, sources = self._flags.split, self._flags.corpus
        if split == "even":
            return splits.evenly(rows, CLIENTS, rng)
        if split == "quantity":
            rows = splits.shuffled(rows, rng)
            cuts = np.append(0, _QUANTITIES.cumsum() * len(rows)).round().astype(int)
            return [rows[start:end] for start, end in itertools.pairwise(cuts)]
        if not 2 <= len({row[split] for row in rows}) <= (CLIENTS if split == "corpus" else np.inf):
            raise SystemExit(f"--split {split} needs rows that differ in their {split}")
        if split == "label":
            return splits.by_label(rows, CLIENTS, 0.5, rng)
        return [
            own
            for at, source in enumerate(sources)
            for own in splits.evenly(
                [row for row in rows if row["corpus"] == source],
                len(range(at, CLIENTS, len(sources))),
                rng,
            )
        ]
