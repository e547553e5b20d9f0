"""The record of a run: who ran what, when, and on which terms, under a party's signature.

It holds names, sizes and the hashes of whole files, and never a row or a row's digest.
"""

import contextlib
import datetime
import functools
import hashlib
import json
import logging
import os
import secrets
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from psi._base import (
    Error,
    InputError,
    StrPath,
    about_file,
    read_text,
    require_writable,
)
from psi._data import Dataset
from psi._transport import Certificate, Identity

_KIND, _VERSION = "fedrw record", 1
_SIGNED = b"fedrw/1/record\n"  # Keeps these signatures apart from the key's other uses.
RunRecord = dict[str, Any]


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _canonical(record: object) -> bytes:
    return _SIGNED + json.dumps(record, sort_keys=True, separators=(",", ":")).encode()


def default_records() -> Path:
    """Not beside the output, where a reader of that folder would take a record for rows."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(home, "fedrw", "records")


def described(data: Iterable[Dataset], stop: threading.Event | None = None) -> list[RunRecord]:
    """Each file's name, size and SHA-256. The hash is None if `stop` came first."""

    def sha256(file: Any) -> str | None:
        state = hashlib.sha256()
        with file.open() as stream:
            while not (stop and stop.is_set()):
                if not (block := stream.read(2**22)):
                    return state.hexdigest()
                state.update(block)
        return None

    files = [table.file for dataset in data for table in dataset.tables]
    return [{"name": f.name, "bytes": f.size, "sha256": sha256(f)} for f in files]


def two_sides(identity: Identity | None, peer: Certificate | None) -> dict[str, Certificate | None]:
    """By name, with the peer last. They may have chosen the same one."""
    if not (identity and peer):
        return {"the peer": None}
    name = "the peer" if peer.name == identity.name else peer.name
    return {identity.name: identity.certificate, name: peer}


class Recorder:
    """Around a run. The record is written when the block ends, if the run has `begun`.

    `path` is a .json file, a folder that gets a new file, or None for no record.
    """

    def __init__(self, path: StrPath | None, command: str, identity: Identity | None) -> None:
        self._identity, self._path = identity, None if path is None else self._place(Path(path))
        self._stop, self._inputs = threading.Event(), dict[str, Future[list[RunRecord]]]()
        self._pool, self.begun = ThreadPoolExecutor(1), False
        # The run fills these in as it goes, so that a failed one is recorded as far as it got.
        self.sizes: dict[str, int] = {}
        self.missing: dict[str, str] = {}
        self.fields: RunRecord = {
            "command": command,
            "release": metadata.version("fedrw"),
            "started": _now(),
            "party": identity and identity.name,
            "size_sent": None,
            "security": None,
        }
        self._read: Sequence[Dataset] = ()
        self._finished: RunRecord | None = None

    @staticmethod
    def _place(given: Path) -> Path | None:
        """Checked now, before a run that would be wasted."""
        path = given
        try:
            if given.suffix.lower() != ".json" or given.is_dir():
                given.mkdir(0o700, parents=True, exist_ok=True)
                path = given / f"{_now().replace(':', '')}-{secrets.token_hex(4)}.json"
            if path.exists():
                raise InputError(
                    f"{path}: a record replaces nothing; give another name, or a folder"
                )
            require_writable(path)
        except OSError as error:
            if given != default_records():
                raise
            why = f"{given}: {error.strerror}, so this run has no record; see --record"
            warnings.warn(why, stacklevel=1)
            return None
        return path

    def __enter__(self) -> Self:
        return self

    def hash_inputs(self, **data: Sequence[Dataset]) -> None:
        """In the background, while the run reads, waits and counts."""
        self._read = data["inputs"]
        for name, datasets in data.items() if self._path else ():
            self._inputs[name] = self._pool.submit(described, datasets, self._stop)

    def name_parties(self, certificates: Mapping[str, Certificate | None]) -> None:
        self.fields["parties"] = {name: c and c.fingerprint for name, c in certificates.items()}

    def finish(self) -> RunRecord | None:
        """The record of a run that has its result, for the summary."""
        if self._path and not self._finished:
            inputs = {name: future.result() for name, future in self._inputs.items()}
            self._finished = self._whole(inputs, "finished")
        return self._finished

    def _whole(self, inputs: RunRecord, outcome: str) -> RunRecord:
        tables = [table for dataset in self._read for table in dataset.tables]
        if columns := list(dict.fromkeys(name for table in tables for name in table.shown_columns)):
            inputs = inputs | {"columns": columns}
        seen = {"sizes_seen": dict(sorted(self.sizes.items())), "missing": self.missing}
        return self.fields | inputs | seen | {"ended": _now(), "outcome": outcome}

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            if error is None and self.begun:
                self._write(self.finish())
            elif self.begun:
                self._stop.set()
                hashed = {n: f.result() for n, f in self._inputs.items() if not f.exception()}
                why = str(error) if isinstance(error, Error) else type(error).__name__
                why = why if isinstance(error, Exception) else "it was interrupted"
                with contextlib.suppress(OSError, Error):  # The run's own error is the one to show.
                    self._write(self._whole(hashed, f"failed: {why}"))
        finally:
            self._stop.set()
            self._pool.shutdown()

    def _write(self, record: RunRecord | None) -> None:
        if not self._path:
            return
        signed = {"kind": _KIND, "version": _VERSION, "record": record}
        if self._identity:
            signed["certificate"] = self._identity.certificate.pem
            signed["signature"] = self._identity._sign(_canonical(record)).hex()
        text = json.dumps(signed, indent=2) + "\n"
        path, private = self._path, functools.partial(os.open, mode=0o600)
        try:
            file = open(path, "xb", opener=private)  # noqa: SIM115
        except FileExistsError:  # Another run has taken the name since this one began.
            path = path.with_stem(f"{path.stem}-{secrets.token_hex(4)}")
            file = open(path, "xb", opener=private)  # noqa: SIM115
        with file:
            file.write(text.encode())
        logging.getLogger("psi").info("Wrote the record %s", path)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A reader might believe the first of two values, where only the last is signed."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError
    return fields


def open_record(path: StrPath) -> tuple[RunRecord, Certificate]:
    """A record whose signature holds, and the certificate that it holds under."""
    text = read_text(path)
    with about_file(path):
        try:
            signed = json.loads(text, object_pairs_hook=_without_repeats)
            kind, version, record = (signed.pop(key) for key in ("kind", "version", "record"))
            if kind == _KIND and version != _VERSION:
                raise InputError("it was written by a newer release; upgrade fedrw to open it")
            if kind == _KIND and not signed:
                raise InputError("it is not signed, as after a run with --plaintext")
            signer, signature = Certificate(signed.pop("certificate")), signed.pop("signature")
            holds = signer._signed(_canonical(record), bytes.fromhex(signature))
            if kind != _KIND or signed or not holds:
                raise InputError("the signature does not hold; the record was changed")
            if record["parties"][record["party"]] != signer.fingerprint:
                raise InputError("it is signed by another than the party that it names")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError("this is not the record of a run, or it is damaged") from None
    return record, signer
