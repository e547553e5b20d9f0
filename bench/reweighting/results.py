"""The tables and the plot of the experiments in a folder."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench.splits import interval, mean_interval
from bench.stored import Result, Stored, table

COPIES = 0, 1, 10, 100
BUDGETS = {"epochs": "equal epochs", "short": "equal short rounds", "long": "equal long rounds"}
EXPOSURE, EXTRACTED, MOVED = 1, 2, 3  # A canary's columns, after its number of copies.
Arms = dict[str, dict[int, Result]]


def arms_of(stored: Stored) -> Arms:
    """By arm and seed, the runs at the rate that the search chose."""
    arms: Arms = {}
    for search in stored.having(arm="the search"):
        for run in stored.having(rate=search["chosen"]):
            arms.setdefault(run["arm"], {})[run["seed"]] = run
    return arms


def against(arms: Arms, arm: str, baseline: str, budget: str) -> list[float]:
    """In percent. A seed gives every arm the same rows, so the differences are paired."""
    ours, theirs = arms[arm], arms.get(baseline, {}) if arm != baseline else {}
    seeds = ours.keys() & theirs.keys()
    return [100 * (ours[s][budget]["test"] / theirs[s][budget]["test"] - 1) for s in seeds]


def _canaries(runs: dict[int, Result], copies: int, column: int) -> list[list[float]]:
    return [[c[column] for c in r["epochs"]["canaries"] if c[0] == copies] for r in runs.values()]


def _means(runs: dict[int, Result], copies: int, column: int) -> list[float]:
    """One for each seed, since the canaries of one run are not independent."""
    return list(map(statistics.fmean, _canaries(runs, copies, column)))


def _perplexities(arms: Arms, budget: str) -> str:
    def row(arm: str) -> list[str]:
        runs = [run[budget] for run in arms[arm].values()]
        return [
            f"{arm} ({len(runs)} seeds)",
            f"{statistics.fmean(run['tokens'] for run in runs):,.0f}",
            interval([run["test"] for run in runs], ".1f"),
            *(interval(against(arms, arm, base, budget), "+.1f") for base in ("none", "hard")),
        ]

    headings = ["Tokens", "Perplexity", "Against none, %", "Against hard, %"]
    return table([f"At {BUDGETS[budget]}", *headings], list(map(row, arms)))


def _memory(arms: Arms) -> str:
    def row(arm: str) -> list[str]:
        runs = arms[arm]
        written = (sum(_canaries(runs, copies, EXTRACTED), []) for copies in COPIES[1:])  # noqa: RUF017
        once = statistics.fmean(_means(runs, 1, MOVED))
        return [
            arm,
            *(interval(_means(runs, copies, EXPOSURE), ".1f") for copies in COPIES),
            ", ".join(f"{sum(each)}/{len(each)}" for each in written),
            interval([moved / once for moved in _means(runs, 100, MOVED)], ".1f"),
        ]

    headings = [f"Exposure, {copies}×" for copies in COPIES]
    headings += ["Extracted, 1×, 10×, 100×", "Rare word moved, 100× against 1×"]
    return table(["At equal epochs", *headings], list(map(row, arms)))


def _has_canaries(arms: Arms) -> bool:
    return any(run["epochs"]["canaries"] for runs in arms.values() for run in runs.values())


def _plot(experiments: dict[str, Arms], path: Path) -> None:
    figure = Figure((2.6 * len(experiments) + 1, 5.4), layout="constrained")
    panels = figure.subplots(2, len(experiments), squeeze=False)
    order = list(dict.fromkeys(arm for arms in experiments.values() for arm in arms))
    for (name, arms), (upper, lower) in zip(experiments.items(), panels.T, strict=True):
        for arm, runs in arms.items():
            place = order.index(arm)
            for budget, shift, face in ("epochs", -0.15, None), ("short", 0.15, "white"):
                if found := against(arms, arm, "none", budget):
                    mean, half = mean_interval(found)
                    upper.errorbar(mean, place + shift, None, half, "o", c=f"C{place}", mfc=face)
            if _has_canaries(arms):
                bits = [statistics.fmean(_means(runs, copies, EXPOSURE)) for copies in COPIES]
                lower.plot(list(map(str, COPIES)), bits, "o-", color=f"C{place}")
        upper.axvline(0, color="C0", linewidth=0.8)
        upper.set_yticks(range(len(order)), order if upper is panels[0, 0] else [""] * len(order))
        upper.set(title=name, xlabel="Perplexity against none, %", ylim=(len(order) - 0.5, -0.5))
        lower.set(xlabel="Copies of a canary", ylim=(0, 13.5), visible=_has_canaries(arms))
    panels[1, 0].set_ylabel("Exposure, bits")
    figure.savefig(path, dpi=90)


def write(folder: Path, names: Sequence[str]) -> str:
    """Intervals are 95%, by Student's t over the seeds."""
    experiments = {name: arms_of(Stored(folder / f"{name}.jsonl")) for name in names}
    _plot(experiments, folder / "plot.png")
    parts = []
    for name, arms in experiments.items():
        parts += [f"### {name}\n", *(_perplexities(arms, budget) for budget in BUDGETS)]
        parts += [_memory(arms)] if _has_canaries(arms) else []
    return "\n".join(parts)
