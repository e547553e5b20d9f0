"""How a command talks to its user: messages, progress and exit codes."""

import argparse
import contextlib
import gc
import getpass
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from typing import Any, NoReturn

from psi._base import InputError, LinkError, ProtocolError, Stage, Work, printable
from psi._kernels import on_compile

_EXIT_CODES = {InputError: 2, ProtocolError: 3, LinkError: 4}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: object) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)  # type: ignore[arg-type]

    def parse_known_args(self, *given: Any, **named: Any) -> Any:
        """Refused here, so that the message names the subcommand's help."""
        flags, unknown = super().parse_known_args(*given, **named)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return flags, unknown

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def ask_secret(prompt: str) -> str | None:
    """None where nobody can type it. Reading the terminal would stop a job in the background."""
    if not (sys.stdin and sys.stdin.isatty()):
        return None
    with contextlib.suppress(OSError, AttributeError):  # It is not our controlling terminal.
        if os.tcgetpgrp(sys.stdin.fileno()) != os.getpgrp():
            return None
    with contextlib.suppress(EOFError):
        return getpass.getpass(printable(prompt))
    return None


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextlib.contextmanager
def _notices(program: str) -> Iterator[None]:
    """Warnings and the packages' log go to standard error, a line each."""
    notice = "Compiling kernels for this CPU. It takes a few seconds, and the result is cached."
    with contextlib.ExitStack() as stack:
        stack.enter_context(on_compile(lambda: say(notice)))
        stack.enter_context(warnings.catch_warnings(action="always", category=UserWarning))
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        for log in map(logging.getLogger, {"psi", program}):
            log.setLevel(logging.INFO)
            handler = _Say()
            log.addHandler(handler)
            stack.callback(log.removeHandler, handler)
        yield


def _terminate(number: int, _frame: object) -> None:
    """As an exception, so that the run is recorded. A second signal ends the process at once."""
    signal.signal(number, signal.SIG_DFL)
    raise SystemExit(128 + number)


def run_command(
    program: str,
    about: str,
    commands: Sequence[Callable[[Any], None]],
    arguments: Sequence[str] | None,
) -> int:
    """Each of `commands` adds a parser whose default `run` does its work.

    A failure becomes one line and an exit code.
    """
    if arguments is None:
        gc.freeze()  # Walking numba's objects again at exit would be a tenth of a short run.
        signal.signal(signal.SIGTERM, _terminate)
    parser = _Parser(prog=program, description=about)
    parser.add_argument("--version", action="version", version=metadata.version("fedrw"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for register in commands:
        register(subparsers)
    try:
        with _notices(program):
            options = parser.parse_args(arguments)
            options.run(options)
    except (InputError, ProtocolError, LinkError) as error:
        say(f"error: {error}")
        return next(code for kind, code in _EXIT_CODES.items() if isinstance(error, kind))
    except OSError as error:
        say(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror}")
        return 1
    except MemoryError:
        say("error: out of memory")
        return 1
    except KeyboardInterrupt:
        say("error: interrupted")
        return 130
    return 0


@contextlib.contextmanager
def stages() -> Iterator[Callable[[str], Stage]]:
    """Makes the stages of a job. On a terminal, each gets a bar when it first has work."""
    if not sys.stderr.isatty():
        yield lambda label: Stage()
        return
    from rich import console, filesize, progress

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[amount]}"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bars:

        def stage(label: str) -> Stage:
            task = bars.add_task(label, total=None, visible=False, amount="")

            def show(work: Work) -> None:
                rows = [f"{work.rows:,} rows"] if work.rows else []
                amount = ", ".join(rows + ([filesize.decimal(work.size)] if work.size else []))
                if work.total:
                    bars.update(
                        task, completed=work.done, total=work.total, visible=True, amount=amount
                    )

            return Stage(show)

        yield stage
