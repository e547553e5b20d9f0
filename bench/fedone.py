"""FedOne on SST-2 with a masked model, against the plain template and random search.

python -m bench.fedone [methods] [copies] [--checkpoint FILE]
"""

import argparse
import os
import statistics
from collections import defaultdict

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np

from bench import splits
from fl_plugins import fedone, llm

TEMPLATE, WORDS = "{prompt} {text} It was", {"negative": "terrible", "positive": "great"}
LABELS, CLIENTS, ROWS, LENGTH = list(WORDS.values()), 20, 16, 5
QUERIES, SAMPLES, BATCH = 4096, 8, 8
RANDOM_ROWS = 64  # That random search tries each prompt on.


def read(name: str) -> list[splits.Row]:
    return [row | {"label": WORDS[row["label"]]} for row in splits.load(f"tasks/sst2_{name}")]


class Experiment:
    def __init__(self, model: llm.Meter) -> None:
        self.model, self.test = model, read("dev")
        self.short = [row for row in read("train") if len(row["text"].split()) <= 14]
        public = [row["text"] for row in splits.load("tasks/ag_news_test")]
        self.candidates = fedone.vocabulary(public, size=50)

    def clients(self, rng: np.random.Generator) -> list[list[splits.Row]]:
        return splits.evenly(splits.shuffled(self.short, rng)[: CLIENTS * ROWS], CLIENTS, rng)

    def chances(self, prompt: str, rows: list[splits.Row]) -> np.ndarray:
        """Of each row's true label."""
        asked = [TEMPLATE.format(prompt=prompt, text=row["text"]).lstrip() for row in rows]
        odds = np.exp(self.model.score(asked, LABELS))
        return odds[range(len(rows)), [LABELS.index(row["label"]) for row in rows]] / odds.sum(1)

    def random_search(self, seed: int) -> tuple[float, int]:
        rng = np.random.default_rng(seed)
        rows = splits.shuffled([row for own in self.clients(rng) for row in own], rng)[:RANDOM_ROWS]
        tried = [
            " ".join(rng.choice(self.candidates, LENGTH)) for _ in range(QUERIES // RANDOM_ROWS)
        ]
        best = max(tried, key=lambda prompt: np.log(self.chances(prompt, rows)).sum())
        return (self.chances(best, self.test) > 0.5).mean(), QUERIES

    def tune(self, clients: list[list[splits.Row]], **options) -> tuple[float, int]:
        task = {"template": TEMPLATE, "labels": LABELS, "candidates": self.candidates}
        sizes = {"prompt_length": LENGTH, "samples": SAMPLES, "batch_size": BATCH}
        tuned = fedone.tune(clients, self.model, **task | sizes | options)
        found = tuned.predict(self.model, [row["text"] for row in self.test])
        right = [label == row["label"] for label, row in zip(found, self.test, strict=True)]
        return statistics.fmean(right), tuned.usage.queries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["methods", "copies"])
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--checkpoint", help="keeps the model's answers, to resume from")
    options = parser.parse_args()
    local = llm.LocalModel(options.model, dtype=options.dtype, batch_size=32)
    trial = Experiment(llm.Meter(local, checkpoint=options.checkpoint))
    results, rounds = defaultdict(list), QUERIES // (SAMPLES * BATCH)
    for seed in range(options.seeds):
        clients = trial.clients(rng := np.random.default_rng(seed))
        if "methods" in options.parts:
            results["random search"].append(trial.random_search(seed))
            for method in "gumbel", "bdpl", "cma":
                limits = {"rounds": 10 * rounds, "budget": QUERIES}
                results[method].append(trial.tune(clients, method=method, seed=seed, **limits))
        if "copies" in options.parts:
            copied = splits.with_copies(clients, 0.3, rng)
            for name, rows in ("none", copied), ("inverse", splits.weighted(copied, "inverse")):
                results[f"30% copies, weights: {name}"].append(
                    trial.tune(rows, seed=seed, rounds=rounds)
                )
    print("plain template:", splits.wilson(trial.chances("", trial.test) > 0.5))
    for name, runs in results.items():
        accuracies, queries = zip(*runs, strict=True)
        mean, half = splits.mean_interval([100 * a for a in accuracies])
        each = ", ".join(f"{100 * a:.1f}" for a in accuracies)
        print(f"{name}: {mean:.1f} ± {half:.1f} ({each}), {statistics.fmean(queries):,.0f} queries")


if __name__ == "__main__":
    main()
