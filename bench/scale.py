"""Do time and memory grow no faster than the data? python -m bench.scale

`fedrw simulate` runs file to file in a process of its own, and every count is checked.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.json

# Rows at the smaller size, the first party's characters a row, and the matching.
CASES = [(10**6, 32, "exact"), (10**4, 10_000, "exact"), (10**4, 10_000, "near")]
GROWTH, TINY = 10, 4000  # The tiny run is large enough to load the same kernels.
# A child's rusage would include this process's own peak.
_MEASURED = """import sys, fedrw._command, bench.measure
code = fedrw._command.main(sys.argv[1:])
print(bench.measure.resident("VmHWM"))
sys.exit(code)"""


def write(folder: Path, rows: int, length: int) -> None:
    """Half of the rows are shared. Those are short, so the first party's others are long."""
    source = random.Random(rows)
    with open(folder / "a.jsonl", "w") as ours, open(folder / "b.jsonl", "w") as theirs:
        for _ in range(rows // 2):
            shared, own, other = (source.randbytes(n).hex() for n in (16, length - 16, 16))
            ours.write(f'{{"text": "{shared}"}}\n{{"text": "{own}"}}\n')
            theirs.write(f'{{"text": "{other}"}}\n{{"text": "{shared}"}}\n')


def run(rows: int, length: int, match: str) -> tuple[float, float, float]:
    """The megabytes of input, the seconds, and the peak megabytes of memory."""
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name), rows, length)
        files = [folder / "a.jsonl", folder / "b.jsonl", "--out", folder / "out"]
        command = [sys.executable, "-c", _MEASURED, "simulate", *files, "--match", match]
        start = time.perf_counter()
        peak = int(subprocess.check_output(command).split()[-1])
        took = time.perf_counter() - start
        totals = pyarrow.json.read_json(folder / "out/a.jsonl")["duplicate_count"]
        if totals.to_numpy().tolist() != [2, 1] * (rows // 2):
            raise SystemExit("wrong counts")
        return sum(path.stat().st_size for path in folder.glob("*.jsonl")) / 1e6, took, peak / 1e6


def main() -> None:
    for rows, length, match in CASES:
        run(TINY, 32, match)
        _, idle, held = run(TINY, 32, match)
        print(f"{length:,} characters a row, {match}; a tiny run takes {idle:.1f} s, {held:.0f} MB")
        for count in rows, GROWTH * rows:
            size, took, peak = run(count, length, match)
            print(
                f"  {count:>10,} rows a side, {size:5,.0f} MB: {took:5.1f} s, {peak:5,.0f} MB; "
                f"above the tiny run, {(took - idle) / count * 1e6:.2f} µs "
                f"and {(peak - held) / count * 1e6:,.0f} bytes a row",
                flush=True,
            )


if __name__ == "__main__":
    main()
