"""The table and the plot of every experiment in a folder."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.splits import mean_interval

Record = dict[str, Any]
BASELINES, COPIES = ("hard", "hard, equal steps"), (0, 1, 10, 100)


def _chosen(record: Record, arm: str) -> dict[int, Record]:
    """By seed, the arm's runs at the rate that its search chose."""
    rate = record["rates"].get(arm)
    return {run["seed"]: run for run in record["runs"] if (run["arm"], run["rate"]) == (arm, rate)}


def _against(record: Record, arm: str, baseline: str) -> list[float]:
    """In percent. A seed gives every arm the same rows, so the differences are paired."""
    ours, theirs = _chosen(record, arm), _chosen(record, baseline)
    return [
        100 * (ours[seed]["test"] / theirs[seed]["test"] - 1) for seed in ours if seed in theirs
    ]


def _exposures(record: Record, arm: str, copies: int) -> list[float]:
    """A mean for each seed, since the canaries of one run are not independent."""
    return [
        statistics.fmean(bits for planted, bits in run["exposure"] if planted == copies)
        for run in _chosen(record, arm).values()
    ]


def _interval(values: Sequence[float], spec: str) -> str:
    if not values:
        return ""
    mean, half = mean_interval(values)
    return f"{mean:{spec}}" + f" ± {half:{spec.lstrip('+')}}" * (len(values) > 1)


def _table(name: str, record: Record) -> str:
    canaries, padded = record["settings"]["copies"] == "heavy", record["settings"]["pad_to"]
    headings = ["Scheme", "Seeds", "Rate", "Steps", "Perplexity"]
    headings += [f"Against {baseline}, %" for baseline in BASELINES]
    headings += ["With padding"] * bool(padded) + [f"Exposure, {n}×" for n in COPIES] * canaries
    lines = [headings, ["---"] + ["--:"] * (len(headings) - 1)]
    for arm, rate in record["rates"].items():
        runs = _chosen(record, arm).values()
        cells = [
            arm,
            str(len(runs)),
            f"{rate:g}",
            f"{statistics.fmean(r['steps'] for r in runs):.0f}",
        ]
        cells.append(_interval([run["test"] for run in runs], ".2f"))
        cells += [_interval(_against(record, arm, b) * (arm != b), "+.1f") for b in BASELINES]
        cells += [_interval([run["padded"] for run in runs], ".2f")] if padded else []
        cells += [_interval(_exposures(record, arm, n), ".1f") for n in COPIES * canaries]
        lines.append(cells)
    rows = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return f"### {name}\n\nBefore training: {record['untrained']:.2f}\n\n{rows}"


def _plot(records: dict[str, Record], path: Path) -> None:
    heavy = {name: r for name, r in records.items() if r["settings"]["copies"] == "heavy"}
    panels = len(records) + len(heavy)
    figure = Figure((3.4 * panels + 1.2 * len(heavy), 3), layout="constrained")
    axes = iter(figure.subplots(1, panels, squeeze=False)[0])
    for (name, record), axis in zip(records.items(), axes, strict=False):
        for place, arm in enumerate(record["rates"]):
            if found := _against(record, arm, BASELINES[0]):
                mean, half = mean_interval(found)
                axis.errorbar(mean, place, xerr=half, fmt="o", capsize=3, color=f"C{place}")
        axis.axvline(0, color="grey", linewidth=0.8)
        axis.set_yticks(range(len(record["rates"])), record["rates"])
        axis.set(title=name, xlabel=f"Perplexity against {BASELINES[0]}, %")
        axis.invert_yaxis()
    for (name, record), axis in zip(heavy.items(), axes, strict=True):
        for arm in record["rates"]:
            bits = [statistics.fmean(_exposures(record, arm, n)) for n in COPIES]
            axis.plot(list(map(str, COPIES)), bits, "o-", label=arm)
        axis.set(title=name, xlabel="Copies of a canary", ylabel="Exposure, bits")
        axis.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=100)


def write(folder: Path) -> str:
    """Intervals are 95%, by Student's t over the seeds."""
    found = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    records = {name: record for name, record in found.items() if record.get("rates")}
    text = "\n".join(_table(name, record) for name, record in records.items())
    (folder / "table.md").write_text(text, encoding="utf-8")
    _plot(
        {n: r for n, r in records.items() if not r["settings"]["pad_to"]} or records,
        folder / "plot.png",
    )
    return text
