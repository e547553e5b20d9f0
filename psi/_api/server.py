"""Answering queries to an index from known receivers, each within a lasting limit."""

import contextlib
import json
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from psi._api.index import Index
from psi._api.links import Link, run
from psi._api.parties import Sender
from psi._api.record import Recorder, two_sides
from psi._base import (
    Error,
    InputError,
    LinkError,
    ProtocolError,
    StrPath,
    overwriting,
    read_file,
    require_count,
    require_seconds,
    write_file,
)
from psi._steps import Signal
from psi._transport import DEFAULT_SILENCE, Address, Certificate, Connection, Connector, Identity

DEFAULT_IDLE = 300
_log = logging.getLogger("psi")
_VERSION = 1
_LINKS_EACH = 16  # So that one receiver cannot use up the server.


class _UsageFile:
    """The items that each receiver has asked about, by its certificate's fingerprint."""

    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._limit = path, limit
        with self._locked() as used:  # A file that cannot be kept should stop us now, not later.
            self._write(used)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[dict[str, int]]:
        """Against other threads and servers. The file is replaced, so its folder is locked."""
        import fcntl  # Not on Windows, where the rest of psi still imports.

        folder = os.open(Path(os.path.realpath(self._path)).parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield self._read()
            os.fsync(folder)  # Or a loss of power could undo a charge.
        finally:
            os.close(folder)

    def _read(self) -> dict[str, int]:
        if not self._path.exists():
            return {}
        with contextlib.suppress(
            ValueError, LookupError, TypeError, AttributeError, RecursionError
        ):
            saved = json.loads(read_file(self._path))
            if saved["version"] == _VERSION and all(
                type(n) is int and n >= 0 for n in saved["used"].values()
            ):
                return dict(saved["used"])
        raise InputError(f"{self._path}: this is not a usage file, or is damaged or newer; mend it")

    def _write(self, used: dict[str, int]) -> None:
        write_file(
            self._path,
            json.dumps({"version": _VERSION, "used": used}, indent=2).encode(),
            kind=overwriting.USAGE,
        )

    def charge(self, peer: Certificate, items: int) -> int:
        """Returns what is left."""
        with self._locked() as used:
            left = max(self._limit - used.get(peer.fingerprint, 0), 0)
            if items > left:
                raise ProtocolError(f"the query has {items:,} items, but its limit leaves {left:,}")
            self._write(used | {peer.fingerprint: used.get(peer.fingerprint, 0) + items})
            return left - items


class _Metered(Sender):
    """Charges for a query when its size is announced, so that breaking off gains nothing."""

    charge: Callable[[int], None] | None = None

    def receive(self, message: bytes) -> None:
        super().receive(message)
        if (charge := self.charge) and self._session.peer:
            self.charge = None
            charge(self._session.peer.size)


def serve(
    index: Index,
    address: str | int,
    *,
    identity: Identity,
    peers: Iterable[Certificate],
    limit: int,
    usage: StrPath,
    min_peer_items: int = 0,
    records: StrPath | None = None,
    silence: float = DEFAULT_SILENCE,
    idle: float = DEFAULT_IDLE,
    threads: int | None = None,
    backend: str | None = None,
    ready: Callable[[str], object] | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Answer one query on each link from known receivers, until interrupted or stopped.

    Args:
        index: The prepared set, with its key.
        address: "HOST:PORT", "[IPV6]:PORT", or a port alone, which listens on loopback.
        identity: Our own key and certificate.
        peers: The certificates of the receivers who may ask.
        limit: How many items each receiver may ask about, over all its queries.
        usage: The file that keeps those counts across restarts.
        min_peer_items: A query that announces fewer distinct items is refused.
        records: A folder that gets a signed record of each query.
        silence: The seconds for which a link may show no sign of life.
        idle: The seconds for which a live receiver may send and take no message.
        threads: The most threads to compute on for each query. The default is every core.
        backend: The curve arithmetic. The default is the fastest here.
        ready: Called with the address once the port is open.
        stop: An event that ends the serving when it is set.

    Raises:
        InputError: An argument, the index or the usage file cannot be used.
        LinkError: The port cannot be opened. A query that fails is only logged.
    """
    listed = list(peers) if isinstance(peers, Iterable) else []
    if (
        not isinstance(identity, Identity)
        or not listed
        or {type(p) for p in listed} != {Certificate}
    ):
        raise InputError("pass identity=psi.Identity, and as peers a list of psi.Certificate")
    if len(known := {peer.name: peer for peer in listed}) < len(set(listed)):
        raise InputError("two receivers have the same name; each needs its own")
    if not isinstance(index, Index):
        raise InputError("serve takes a psi.Index")
    require_count("limit", limit)
    require_seconds("idle", idle, 0)
    options: dict[str, Any] = {"threads": threads, "backend": backend}
    options["min_peer_items"] = min_peer_items
    Sender(index, **options)  # Refuses a copy with no key, and bad options.
    index._table.check_whole()
    if records is not None and Path(records).suffix.lower() == ".json":
        raise InputError(f"{records}: a server writes a record for each query, so name a folder")
    Recorder(records, "psi serve", identity)  # Refuses a folder that cannot be written.
    meter, stop = _UsageFile(Path(usage), limit), stop or threading.Event()
    busy: dict[Connection, str] = {}

    def answer(name: str, connection: Connection) -> None:
        def charge(items: int) -> None:
            left = meter.charge(known[name], items)
            _log.info("%s asks about %s items, and has %s left", name, f"{items:,}", f"{left:,}")

        try:
            with Link(connection, idle) as link, Recorder(records, "psi serve", identity) as record:
                record.name_parties(sides := two_sides(identity, known[name]))
                _, caller = sides
                terms = {"index": index._table.id, "limit": limit, "min_peer_items": min_peer_items}
                record.begun = True
                record.fields |= {"terms": terms, "size_sent": len(index)}
                sender = _Metered(index, **options)
                sender.charge = charge
                try:
                    run(sender, link)
                    record.fields["security"] = sender.stats.security
                finally:
                    if (size := sender._session.announced) is not None:
                        record.sizes[caller] = size
        except (Error, OSError) as error:
            _log.warning("A query from %s failed: %s", name, error)
        finally:
            del busy[connection]

    def admit(name: str, connection: Connection) -> None:
        connection.changed = Signal()  # Its own thread waits on this one.
        if list(busy.values()).count(name) >= _LINKS_EACH:
            connection.begin_closing(LinkError("too many queries at once"))
            return
        busy[connection] = name
        threading.Thread(target=answer, args=(name, connection), daemon=True).start()

    with Connector(identity.name, identity, known, silence, once=False) as connector:
        bound = connector.listen(Address.parse(address), list(known))
        if ready:
            ready(str(bound))
        try:
            while not stop.is_set():
                connector.changed.wait(0.1)
                for name, arrival in connector.take():
                    if isinstance(arrival, Connection):
                        admit(name, arrival)
        finally:
            for connection in list(busy):
                connection.begin_closing(KeyboardInterrupt())
