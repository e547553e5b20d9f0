"""A count through a real SuperLink, against the same over direct links: python -m bench.flower"""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fedrw
from bench.federation import checked, datasets
from examples.federate import deployment

NODES, ROWS = 5, 100_000
ROOT = Path(__file__).resolve().parents[1]


def direct(files: list[Path], folder: Path) -> float:
    """Seconds for `fedrw count` in as many processes, from their start to their output."""
    command, parties = [sys.executable, "-m", "fedrw"], []
    with contextlib.ExitStack() as stack:
        for i in range(len(files)):
            door = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            parties.append(f"party-{i}.crt=127.0.0.1:{door.getsockname()[1]}")
    subprocess.run([*command, "federation", *parties], cwd=folder, check=True, capture_output=True)
    start, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [
        subprocess.Popen(
            [*command, "count", file, "--identity", f"party-{i}.key", "--out", f"out-{i}.jsonl"],
            cwd=folder,
            **quiet,
        )
        for i, file in enumerate(files)
    ]
    if any([process.wait() for process in processes]):  # noqa: C419
        raise SystemExit("a direct count failed")
    return time.perf_counter() - start


def main() -> None:
    os.environ["PYTHONPATH"] = str(ROOT)  # The app imports from `tests`.
    held = datasets(NODES, ROWS)
    fedrw.simulate(datasets(2, 10_000))  # So that neither side pays for compiling.
    with tempfile.TemporaryDirectory() as name:
        folder, files = Path(name), [Path(name, f"{i}.jsonl") for i in range(NODES)]
        for file, rows in zip(files, held, strict=True):
            file.write_text("".join(f'"{row}"\n' for row in rows))
        with deployment(files, folder) as run, contextlib.redirect_stdout(io.StringIO()):
            log = run(ROOT / "tests/fl_plugins/flower_app", parties=NODES, out=name)
        if not (folder / "pairwise.json").exists():
            raise SystemExit(log + (folder / "party-0.log").read_text()[-3000:])
        checked(held, [fedrw.Counts.load(f"{file}.pairwise") for file in files])
        summary, seconds = json.loads((folder / "pairwise.json").read_text()), direct(files, folder)
    print(
        f"{NODES} nodes of {ROWS:,} rows: {summary['round_trips']} round trips, "
        f"{summary['bytes_relayed'] / 1e6:.1f} MB through the server, {summary['seconds']:.0f} s; "
        f"over direct links {seconds:.1f} s"
    )


if __name__ == "__main__":
    main()
