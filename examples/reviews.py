"""Three clinics' labelled reviews, weighted by a private count, for the query-only examples."""

import json
from pathlib import Path

import fedrw

DATA = Path(__file__).parent / "data/reviews"
LABELS = ["terrible", "great"]


def read(name: str) -> list[dict]:
    with open(DATA / f"{name}.jsonl", encoding="utf-8") as file:
        return list(map(json.loads, file))


def weighted_clients() -> list[list[dict]]:
    clients = [read(name) for name in "abc"]
    results = fedrw.simulate([[row["text"] for row in rows] for rows in clients])
    for rows, counts in zip(clients, results, strict=True):
        for row, weight in zip(rows, counts.weights("inverse"), strict=True):
            row["sample_weight"] = weight
    return clients
