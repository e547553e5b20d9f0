"""SST-2 for a masked model: the rows, the candidates, and the ways to search for a prompt."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from bench import splits
from bench.splits import Row
from fl_plugins import fedone, llm

TEMPLATE, WORDS = "{prompt} {text} It was", {"negative": "terrible", "positive": "great"}
LABELS, CLIENTS, ROWS, LENGTH, SAMPLE = list(WORDS.values()), 20, 16, 5, 64
_ABOUT_THE_TASK = (
    "Review: Verdict: Opinion: Rating: Summary: Critic: Quote: Spoiler: Honestly, Overall, "
    "Frankly, Well, Wow. Hmm. Yes. No. movie film cinema story acting script director review "
    "sentiment opinion great terrible good bad awful wonderful boring fun loved hated watched saw "
    'felt thought said wrote I we this either or very really "'
)


@functools.cache
def rows(part: str) -> list[Row]:
    """Clients draw from `pool`, settings are chosen on `validation`, and `test` chooses nothing."""
    found = splits.load("tasks/sst2_dev" if part == "test" else "tasks/sst2_train")
    found = list({r["text"]: r | {"label": WORDS[r["label"]]} for r in found}.values())
    if part == "test":
        return found
    short = [row for row in found if len(row["text"].split()) <= 14]
    short = splits.shuffled(short, np.random.default_rng(0))
    return {"pool": short[:600], "validation": short[600:1000]}[part]


@functools.cache
def candidates(name: str) -> list[str]:
    if name == "task":
        return _ABOUT_THE_TASK.split()
    return fedone.vocabulary([row["text"] for row in splits.load("tasks/ag_news_test")], size=50)


def _dealt(seed: int) -> list[Row]:
    return splits.shuffled(rows("pool"), np.random.default_rng(seed))


def clients_of(seed: int) -> list[list[Row]]:
    return [_dealt(seed)[start : start + ROWS] for start in range(0, CLIENTS * ROWS, ROWS)]


def unused(seed: int) -> list[Row]:
    return _dealt(seed)[CLIENTS * ROWS :]


def margins(model: Any, prompt: str, among: Sequence[Row]) -> np.ndarray:
    """By how much the model prefers the second label on each row, in logits."""
    scores = model.score([TEMPLATE.format(prompt=prompt, text=r["text"]) for r in among], LABELS)
    return scores[:, 1] - scores[:, 0]


def signs(among: Sequence[Row]) -> np.ndarray:
    return np.array([2 * LABELS.index(row["label"]) - 1 for row in among])


def marked(found: np.ndarray, among: Sequence[Row]) -> dict[str, float]:
    right = found * signs(among)
    return {"accuracy": 100 * (right > 0).mean(), "loss": np.logaddexp(0, -right).mean()}


def quality(model: Any, prompt: str, among: Sequence[Row]) -> dict[str, float]:
    return marked(margins(model, prompt, among), among)


def _sample(seed: int, rng: np.random.Generator) -> list[Row]:
    return splits.shuffled([row for own in clients_of(seed) for row in own], rng)[:SAMPLE]


def random_search(model: Any, words: list[str], seed: int, budget: int) -> str:
    """The best of as many random prompts as the budget allows, on a sample of the clients' rows."""
    among = _sample(seed, rng := np.random.default_rng([seed, 1]))
    tried = [" ".join(rng.choice(words, LENGTH)) for _ in range(budget // SAMPLE)]
    return min(tried, key=lambda prompt: quality(model, prompt, among)["loss"])


def best_shift(pool_margins: np.ndarray, seed: int) -> float:
    """What to add to the plain template's margins, by the rows that random search has."""
    among = _sample(seed, np.random.default_rng([seed, 1]))
    found = pool_margins[list(map(rows("pool").index, among))]
    return min(np.arange(-30, 31) / 10, key=lambda shift: marked(found + shift, among)["loss"])


def tune(model: Any, words: list[str], seed: int, budget: int, **options: Any) -> fedone.Tuned:
    task = {"template": TEMPLATE, "labels": LABELS, "candidates": words}
    sizes = {"prompt_length": LENGTH, "samples": 8, "batch_size": 8, "rounds": budget}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "stopped after")  # The budget is what ends a run.
        return fedone.tune(
            clients_of(seed),
            model,
            seed=seed,
            budget=llm.Budget(queries=budget),
            **task | sizes | {"progress": False} | options,
        )
