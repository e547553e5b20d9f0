"""Files that appear whole or not at all."""

import contextlib
import gzip
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Self, cast

from psi._errors import InputError

StrPath = str | os.PathLike[str]
_MAX_TEXT = 2**22  # A federation file of 1,000 parties takes a quarter of it, in UTF-16.


class Drafts:
    """Files that all get their names when the block ends, and only if it ends without error.

    On Linux a draft has no name until then, so even a killed process leaves no copy behind.
    """

    def __init__(self) -> None:
        self._drafts: list[tuple[BinaryIO, Path, Path]] = []

    def __enter__(self) -> Self:
        return self

    def open(self, path: StrPath, mode: int = 0o600) -> BinaryIO:
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise InputError(f"{path} is not a regular file; choose another name")
        if not target.parent.is_dir():
            raise InputError(f"{path}: no such folder; make it first")
        staged = target.with_name(f".{secrets.token_hex(8)}.part")
        try:
            descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, mode)
        except (AttributeError, OSError):  # This system or disk has no nameless files.
            flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0)
            with blamed_on(path):
                descriptor = os.open(staged, flags, mode)
        file = os.fdopen(descriptor, "wb")
        self._drafts.append((file, staged, target))
        return file

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._publish()
        finally:
            for file, staged, _target in self._drafts:
                with contextlib.suppress(OSError):  # Closing flushes, and the disk may be full.
                    file.close()
                staged.unlink(missing_ok=True)

    def _publish(self) -> None:
        for file, _, target in self._drafts:
            with blamed_on(target):
                file.flush()
                os.fsync(file.fileno())
        for file, staged, target in self._drafts:
            with blamed_on(target), file:
                if not staged.exists():
                    # Given a directory descriptor, Python calls linkat, which follows /proc.
                    source = f"/proc/self/fd/{file.fileno()}"
                    name = staged if target.exists() else target
                    os.link(source, name, src_dir_fd=file.fileno())
            if staged.exists():
                staged.replace(target)


@contextlib.contextmanager
def blamed_on(path: StrPath) -> Iterator[None]:
    """Give an error of the operating system the file name that the user knows."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextlib.contextmanager
def about_file(path: StrPath) -> Iterator[None]:
    """Put a file's name before an error about its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_file(path: StrPath, data: bytes, mode: int = 0o600) -> None:
    with Drafts() as drafts, blamed_on(path):
        drafts.open(path, mode).write(data)


def read_file(path: StrPath, most: int = -1) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


def read_text(path: StrPath) -> str:
    """A small file, such as a key, as an editor may have saved it."""
    if len(data := read_file(path, _MAX_TEXT + 1)) > _MAX_TEXT:
        raise InputError(f"{path}: it is over 4 MiB, too large for its kind; check the path")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise InputError(f"{path}: the text is not UTF-8; save it as UTF-8") from None


@contextlib.contextmanager
def compressing(path: Path, file: BinaryIO) -> Iterator[BinaryIO]:
    """Gzip what is written, if the name says so."""
    if path.suffix.lower() != ".gz":
        yield file
        return
    with gzip.GzipFile("", "wb", 6, file) as zipped:
        yield cast(BinaryIO, zipped)


def require_not_input(output: Path, inputs: Iterable[Path], flag: str = "--out") -> None:
    for path in inputs:
        if output.exists() and path.exists() and output.samefile(path):
            raise InputError(
                f"{output}: the output would overwrite an input; choose another {flag}"
            )
