"""Why FedOne does no better than random search, and how many clients to activate.

python -m bench.fedone [clients] [sweep] [real]
"""

import argparse
import functools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.fedone import black_box, survey, task
from bench.splits import interval, mean_interval
from bench.stored import RESULTS, Result, Stored, table
from fl_plugins import llm

RANDOM, DEFAULT, ADVISED = "random search", "gumbel", "bdpl, rate × 4, validation"
_RATE = 0.2 / 50  # The default, for 50 candidates.
WAYS: dict[str, dict[str, Any]] = {
    RANDOM: {},
    DEFAULT: {},
    "gumbel, rate ÷ 4": {"learning_rate": _RATE / 4},
    "gumbel, rate × 4": {"learning_rate": _RATE * 4},
    "bdpl": {"method": "bdpl"},
    "bdpl, rate × 4": {"method": "bdpl", "learning_rate": _RATE * 4},
    ADVISED: {"method": "bdpl", "learning_rate": _RATE * 4, "validation": 64},
}
BUDGETS, VOCABULARIES, TEST_ROWS = (2048, 16_384), ("news", "task"), 500


def search(model: Any, words: list[str], way: str, seed: int, budget: int) -> Result:
    """`sampled` is the loss of the prompts that the clients drew, in the last quarter."""
    if way == RANDOM:
        return {"prompt": task.random_search(model, words, seed, budget)}
    options = dict(WAYS[way])
    if "validation" in options:  # Rows of the pool that no client has. Their queries count too.
        options["validation"] = task.unused(seed)[: options["validation"]]
    tuned = task.tune(model, words, seed, budget, **options)
    last = tuned.history[-len(tuned.history) // 4 :]
    return {"prompt": tuned.prompt, "sampled": statistics.fmean(one.loss for one in last)}


def clients(folder: Path, seeds: int = 20) -> str:
    stored, actives = Stored(folder / "clients.jsonl", {"seeds": seeds}), (1, 5, 10, 20)

    def queries(active: int, alpha: float | None) -> np.ndarray:
        def compute() -> Result:
            return {
                "queries": [black_box.queries_to_target(s, active, alpha) for s in range(seeds)]
            }

        return np.array(stored.run(compute, active=active, alpha=alpha)["queries"])

    def cell(active: int, alpha: float | None) -> str:
        if active == 1:
            return interval(queries(1, alpha).tolist(), ",.0f")
        mean, half = mean_interval(np.log(queries(active, alpha) / queries(1, alpha)).tolist())
        return "× {:.2f} ({:.2f} to {:.2f})".format(*np.exp([mean, mean - half, mean + half]))

    rows = [[str(n), *(cell(n, alpha) for alpha in (None, 0.5, 0.1))] for n in actives]
    return table(["Active", "Even", "α = 0.5", "α = 0.1"], rows)


def sweep(stored: Stored, model: Callable[[], Any], seeds: int = 10) -> str:
    """On the stand-in and the validation rows, where settings may be chosen."""
    plain, notes = stored.run(lambda: survey.plain(model()), part="plain")["margins"], []
    cells: dict[str, list[str]] = {way: [] for way in WAYS}

    def compute(stand_in: survey.StandIn, way: str, budget: int) -> Result:
        found = [search(stand_in, stand_in.words, way, seed, budget) for seed in range(seeds)]
        return {
            "loss": [
                task.quality(stand_in, one["prompt"], task.rows("validation"))["loss"]
                for one in found
            ],
            "sampled": [one["sampled"] for one in found if "sampled" in one],
        }

    for words in VOCABULARIES:
        surveyed = stored.run(lambda: survey.survey(model(), words), part="survey", words=words)  # noqa: B023
        stand_in = survey.StandIn(words, plain, surveyed["margins"])
        figures = {name: vars(stand_in)[name].round(2) for name in ("mean", "spread", "explained")}
        notes.append(f"Slope and bias with {words} words: {figures}")
        for budget in BUDGETS:
            for way in WAYS:
                key = {"part": "sweep", "words": words, "budget": budget, "way": way}
                run = stored.run(functools.partial(compute, stand_in, way, budget), **key)
                sampled = f" ({statistics.fmean(run['sampled']):.2f})" if run["sampled"] else ""
                cells[way].append(interval(run["loss"], ".2f") + sampled)
    headings = [f"{words}, {budget:,}" for words in VOCABULARIES for budget in BUDGETS]
    rows = [[way, *found] for way, found in cells.items()]
    unprompted = task.marked(np.array(plain[len(task.rows("pool")) :]), task.rows("validation"))
    notes.append(f"The loss with no prompt: {unprompted['loss']:.2f}")
    return "\n".join([*notes, "", table(["Loss (of sampled prompts)", *headings], rows)])


def real(stored: Stored, model: Callable[[], Any], seeds: int) -> str:
    test = task.rows("test")[:TEST_ROWS]

    pool = np.array(stored.run(lambda: survey.plain(model()), part="plain")["margins"])
    plain = stored.run(lambda: {"margins": task.margins(model(), "", test).tolist()}, part="test")

    def compute(way: str, seed: int) -> Result:
        found = search(model(), task.candidates("news"), way, seed, BUDGETS[0])
        return found | task.quality(model(), found["prompt"], test)

    def shifted(shift: float) -> Result:
        return task.marked(np.array(plain["margins"]) + shift, test)

    runs: dict[str, list[Result]] = {
        "plain template": [shifted(0)] * seeds,
        "the same, shifted": [shifted(task.best_shift(pool, seed)) for seed in range(seeds)],
    }
    for seed in range(seeds):
        for way in RANDOM, DEFAULT, ADVISED:
            key = {"part": "real", "way": way, "seed": seed}
            run = stored.run(functools.partial(compute, way, seed), **key)
            runs.setdefault(way, []).append(run)

    def cells(way: str, measure: str, spec: str) -> list[str]:
        ours, theirs = (np.array([run[measure] for run in runs[w]]) for w in (way, RANDOM))
        against = interval((ours - theirs).tolist(), f"+{spec}") * (way != RANDOM)
        return [interval(ours.tolist(), spec), against]

    rows = [[way, *cells(way, "accuracy", ".1f"), *cells(way, "loss", ".3f")] for way in runs]
    against = "Against random search"
    return table(["", "Accuracy, %", against, "Loss", against], rows)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.fedone", description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["clients", "sweep", "real"])
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--seeds", type=int, default=5, help="on the real model")
    parser.add_argument("--out", type=Path, default=RESULTS / "fedone")
    flags = parser.parse_args(arguments)
    settings = {"model": flags.model, "dtype": flags.dtype}
    stored = Stored(flags.out / f"{Path(flags.model).name}.jsonl", settings)
    model = functools.cache(lambda: llm.LocalModel(flags.model, dtype=flags.dtype, batch_size=32))
    for part in flags.parts:
        parts = {"sweep": sweep, "real": functools.partial(real, seeds=flags.seeds)}
        print(clients(flags.out) if part == "clients" else parts[part](stored, model))


if __name__ == "__main__":
    main()
