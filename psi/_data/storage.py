"""Where a data set's files are: on this machine, or on any file system that fsspec knows."""

import contextlib
import glob
import os
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from psi._base import InputError, cached_property

_WILDCARD = re.compile(r"[*?[]")
_VERSION_KEYS = "size", "ETag", "etag", "generation", "blob_id", "mtime", "last_modified"


class File(ABC):
    """A stored file that must stay as it is until the run ends."""

    identity: object  # The same for two names of one file.
    path: Path | None = None  # If it is on this machine.
    mode = 0o600  # Permissions for a copy of the rows: no wider than the file's own.

    def __init__(self, name: str, size: int | None) -> None:
        self.name, self.size, self.is_empty = name, size or 0, size == 0
        self._first_version: object = None

    @abstractmethod
    def _open(self) -> contextlib.AbstractContextManager[BinaryIO]: ...

    @abstractmethod
    def _version(self) -> object:
        """Differs after any change to the content."""

    @cached_property
    def edition(self) -> str:
        """The same in a later run, if the file is."""
        self.require_unchanged()
        return repr([str(self.path or self.name), self._first_version])

    def require_unchanged(self) -> None:
        try:
            version = self._version()
        except FileNotFoundError:
            raise InputError(f"{self.name}: it was moved or removed during the run") from None
        self._first_version = self._first_version or version
        if version != self._first_version:
            raise InputError(
                f"{self.name}: it changed during the run; run again when it is complete"
            )

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        self.require_unchanged()
        try:
            with self._open() as file:
                yield file
        except Exception as error:
            self.require_unchanged()  # Which would be the real cause.
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"{self.name}: {error.strerror}; make it readable") from None
            raise
        self.require_unchanged()


class _LocalFile(File):
    path: Path

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path}: not a regular file; name a file, which can be read twice")
        status = path.stat()
        super().__init__(str(path), status.st_size)
        self.path, self.mode = path.absolute(), status.st_mode & 0o666 | 0o600
        self.identity = (status.st_dev, status.st_ino) if status.st_ino else self.path.resolve()

    def _open(self) -> BinaryIO:
        return self.path.open("rb")

    def _version(self) -> object:
        # A program can put back the time of modification, but not the time of change.
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextlib.contextmanager
def _remotely(name: str) -> Iterator[None]:
    """Each file system has errors of its own, whose text may hold a signed URL."""
    try:
        yield
    except FileNotFoundError:
        raise
    except ImportError as error:
        package = {"s3": "s3fs", "gs": "gcsfs", "hf": "huggingface_hub", "http": "aiohttp"}
        needed = package.get(name.partition(":")[0].replace("https", "http"), "its file system")
        raise InputError(f"{name}: to read this URL, install fsspec and {needed}") from error
    except Exception as error:
        if "Protocol not known" in str(error):
            raise InputError(f"{name}: fsspec knows no such file system; check the URL") from None
        raise InputError(
            f"{name}: it cannot be read ({type(error).__name__}); check the URL and the credentials"
        ) from None


class _RemoteStream:
    """A remote file whose failures are not mistaken for damage to its content."""

    def __init__(self, name: str, file: Any) -> None:
        self._name, self._file = name, file

    def read(self, size: int = -1) -> bytes:
        with _remotely(self._name):
            return cast(bytes, self._file.read(size))

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._file, attribute)


class _RemoteFile(File):
    def __init__(self, name: str, system: Any, details: dict[str, Any]) -> None:
        super().__init__(name, details["size"])
        self.identity = id(system), details["name"]  # fsspec reuses its file systems.
        self._system, self._key = system, details["name"]

    @contextlib.contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with _remotely(self.name):
            file = self._system.open(self._key, "rb", block_size=2**22)
        with file:
            yield cast(BinaryIO, _RemoteStream(self.name, file))

    def _version(self) -> object:
        with _remotely(self.name):
            self._system.invalidate_cache(self._key)
            details = self._system.info(self._key)
        return [details.get(key) for key in _VERSION_KEYS]

    @cached_property
    def edition(self) -> str:
        """A size alone is no proof, so such a file is always read again."""
        edition, version = super().edition, cast(list[object], self._first_version)
        return edition if any(version[1:]) else secrets.token_hex(16)


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+(://|::)", location) is not None


def localized(location: str) -> str:
    """A path where the URL is one, so that no output can replace it unnoticed."""
    return os.path.expanduser(re.sub("^(file|local)://", "", location))


def is_glob(location: str) -> bool:
    if is_url(location):
        return _WILDCARD.search(shown(location)) is not None
    return _WILDCARD.search(location) is not None and not os.path.lexists(location)


def shown(location: str) -> str:
    """Without the password or the signature that a URL may hold."""
    if not is_url(location):
        return location
    # Of a chain, such as zip://rows.csv::archive.zip, the first link that names a path.
    links = location.split("::") if "[" not in location else [location]
    location = next((link for link in links if link.partition("://")[2]), links[-1])
    is_azure = re.match("(abfs|wasb)s?://", location)  # Its container stands where a user would.
    location = re.sub(r"(?<=://)[^/]*:[^/]*@" if is_azure else r"(?<=://)[^/]*@", "", location)
    return re.sub(r"\?.*" if re.match("(?i)https?:", location) else r"\?[\w-]+=.*", "", location)


def split_glob(pattern: str) -> tuple[str, str]:
    """The folder that holds all matches, and the name before the first wildcard."""
    folder, slash, name = _WILDCARD.split(pattern)[0].rpartition("/")
    return folder + slash, name


def find(location: str, wanted: Callable[[str], bool]) -> File | dict[str, File]:
    """One file; or the files of a folder or a glob, by their relative paths, if `wanted`."""
    return (_find_remote if is_url(location) else _find_local)(location, wanted)


def _walk(path: Path, relative: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, File]]:
    if not wanted(relative):
        return
    if not path.is_dir():
        yield relative, _LocalFile(path)
        return
    if path.is_symlink() and any(map(path.samefile, path.absolute().parents)):
        raise InputError(f"{path}: this link leads back to a folder above it; remove it")
    for entry in path.iterdir():
        yield from _walk(entry, f"{relative}/{entry.name}".lstrip("/"), wanted)


def _find_local(location: str, wanted: Callable[[str], bool]) -> File | dict[str, File]:
    if is_glob(location):
        root = Path(split_glob(location)[0])
        matches = map(Path, glob.glob(location, recursive=True))
        relative = {path: path.relative_to(root).as_posix() for path in matches if path != root}
        return dict(found for path in relative for found in _walk(path, relative[path], wanted))
    if not (path := Path(location)).exists():
        raise InputError(f"{path}: no such file; check the path")
    try:
        return dict(_walk(path, "", wanted)) if path.is_dir() else _LocalFile(path)
    except PermissionError as error:
        raise InputError(f"{error.filename}: {error.strerror}; make it readable") from None


def _find_remote(location: str, wanted: Callable[[str], bool]) -> File | dict[str, File]:
    name = shown(location)
    try:
        with _remotely(name):
            import fsspec

            system, root = fsspec.url_to_fs(location)
            system.invalidate_cache()
            if is_glob(location):
                matches = system.glob(root, detail=True)
                root, name = split_glob(root)[0], split_glob(name)[0]
            elif (details := system.info(root))["type"] != "directory":
                return _RemoteFile(name, system, details)
            else:
                matches = {root: details}
            for path, details in list(matches.items()):
                if details["type"] == "directory":
                    matches |= system.find(path, detail=True)
    except FileNotFoundError:  # Over HTTP, fsspec raises this for any failure.
        raise InputError(
            f"{name}: no such file, or its server refused or cannot be reached; check the URL"
        ) from None
    files: dict[str, File] = {}
    for path, details in matches.items():
        relative = path.removeprefix(root).lstrip("/")
        # A key that ends in a slash is an object store's stand-in for a folder.
        if details["type"] != "directory" and not path.endswith("/") and wanted(relative):
            files[relative] = _RemoteFile(f"{name.rstrip('/')}/{relative}", system, details)
    return files
