"""Start a real SuperLink and SuperNodes on loopback, run an example app, and stop them.

pip install ".[flower,huggingface]"
python examples/federate.py [--method fedavg|fedone|fedicl] [--model NAME] [FILE.jsonl ...]
"""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
}


def _pairs(config: Mapping[str, object]) -> str:
    return " ".join(
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in config.items()
    )


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        doors = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [door.getsockname()[1] for door in doors]


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With its children: each of Flower's processes starts others."""
    for order in signal.SIGTERM, signal.SIGKILL:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, order)
            process.wait(5)


@contextlib.contextmanager
def deployment(files: Sequence[Path], folder: Path) -> Iterator[Callable[..., str]]:
    """A node and an identity for each file. Gives `run(app, **config)`, which prints its log."""
    link, *ports = _free_ports(1 + len(files))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def environment(home: str) -> dict[str, str]:
        (folder / home).mkdir(exist_ok=True)
        return os.environ | QUIET | {"PATH": path, "FLWR_HOME": str(folder / home)}

    def start(home: str, *command: str) -> subprocess.Popen[bytes]:
        with open(folder / f"{home}.log", "wb") as log:
            streams = {"stdout": log, "stderr": log}
            process = subprocess.Popen(
                command, env=environment(home), start_new_session=True, **streams
            )
        stack.callback(_stop, process)
        return process

    def run(app: Path, **config: object) -> str:
        command = [
            "flwr",
            "run",
            str(app),
            "local-demo",
            "--stream",
            "--run-config",
            _pairs(config),
        ]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=environment("user"), text=True, **streams) as process:
            return "".join(print(line, end="", flush=True) or line for line in process.stdout)

    names = [f"party-{i}" for i in range(len(files))]
    tools = {"cwd": folder, "env": environment("user"), "check": True, "capture_output": True}
    for name in names:
        subprocess.run(["psi", "keygen", name], **tools)
    subprocess.run(
        ["fedrw", "federation", "--relayed", *(f"{name}.crt" for name in names)], **tools
    )
    connection = f'[superlink.local-demo]\naddress = "127.0.0.1:{link}"\ninsecure = true\n'
    (folder / "user/config.toml").write_text(connection)
    with contextlib.ExitStack() as stack:
        loopback = "--insecure", "--host", "127.0.0.1", "--port"
        server = start(
            "link",
            "flower-superlink",
            *loopback,
            str(link),
            "--disable-runtime-dependency-installation",
        )
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", link)):
                break
            if server.poll() is not None:
                raise SystemExit((folder / "link.log").read_text())
            time.sleep(0.2)
        for name, file, port in zip(names, files, ports, strict=True):
            paths = {
                "data": file,
                "identity": folder / f"{name}.key",
                "federation": folder / "federation.toml",
            }
            config = _pairs({"name": name} | {key: str(at.resolve()) for key, at in paths.items()})
            start(
                name,
                "flower-supernode",
                *loopback,
                str(port),
                "--superlink",
                f"127.0.0.1:{link}",
                "--node-config",
                config,
            )
        yield run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--method", choices=["fedavg", "fedone", "fedicl"], default="fedavg")
    parser.add_argument("--held-out", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    app, data, config = HERE / "flower", HERE / "data", {"rounds": options.rounds}
    if options.method != "fedavg":
        app, data, config["method"] = HERE / "flower_queries", data / "reviews", options.method
    files = options.files or sorted(data.glob("?.jsonl"))
    held_out = (options.held_out or data / "held_out.jsonl").resolve()
    config |= {"parties": len(files), "held-out": str(held_out)}
    config |= {"model": options.model} if options.model else {}
    with tempfile.TemporaryDirectory() as folder, deployment(files, Path(folder)) as run:
        if "Finished" not in run(app, **config).splitlines():
            node = Path(folder, "party-0.log").read_text()[-3000:]
            raise SystemExit(f"The run failed. The first node's log:\n{node}")


if __name__ == "__main__":
    main()
