"""The figures that close a run."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedrw._counts import Counts
from fedrw._weights import RULES
from psi._shared import terminal

_COLUMNS = {
    "rows": ",",
    "distinct": ",",
    "repeated_locally": ",",
    "held_elsewhere": ",",
    "effective_rows": ",.1f",
    "seconds": ".2f",
    "bytes": ",",
}


def figures(counts: Counts, scheme: str, seconds: float, output: Path) -> dict[str, Any]:
    unique_weight = RULES[scheme](np.array(1)) if scheme in RULES else 1
    return {
        "party": counts.name,
        "rows": len(counts),
        "distinct": counts.distinct,
        "repeated_locally": int(np.count_nonzero(counts.local > 1)),
        "held_elsewhere": int(np.count_nonzero(counts.total > counts.local)),
        "effective_rows": round(float(counts.weights(scheme).sum(dtype=float) / unique_weight), 3),
        "seconds": round(seconds, 3),
        "bytes": counts.stats.bytes_sent + counts.stats.bytes_received,
        "partial": counts.partial,
        "missing": counts.missing,
        "reused": counts.reused,
        "output": str(output),
    }


def show(parties: Sequence[dict[str, Any]], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"parties": parties}, indent=2))
        return
    rows = [
        [party["party"], *(format(party[name], spec) for name, spec in _COLUMNS.items())]
        for party in parties
    ]
    headings = ["party", *(name.replace("_", " ") for name in _COLUMNS)]
    print(terminal.format_table(headings, rows), end="")
    for party in parties:
        if party["reused"]:
            terminal.say(f"Reused the saved pairs with {', '.join(party['reused'])}")
        partial = f" (PARTIAL: without {', '.join(party['missing'])})" if party["partial"] else ""
        terminal.say(f"Wrote {party['output']}{partial}")
