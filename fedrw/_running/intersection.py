"""What all parties of a federation hold, over their links."""

import time
from collections.abc import Iterable
from typing import Any

from fedrw._running import terms
from fedrw._running.federation import Federation, reach_out
from psi import Error, Identity, InputError, Items, LinkError, Participant, ProtocolError, Result
from psi._api import DEFAULT_TIMEOUT, Recorder
from psi._base import StrPath, require_seconds
from psi._buckets import Company
from psi._protocols import DEFAULT_MAX_PEER_ITEMS
from psi._steps import Addressed, drive
from psi._transport import DEFAULT_SILENCE, Address, Connection, Connector


class _Post:
    """A participant's mailbox."""

    def __init__(self, company: Company, party: Participant) -> None:
        self._company, self._party = company, party

    @property
    def congested(self) -> bool:
        return any(link.congested for link in self._company.links.values())

    def send(self, recipient: str, message: bytes) -> None:
        self._company.links[recipient].send(message)

    def poll(self) -> Addressed | None:
        polled = ((peer, self._company.poll(peer)) for peer in self._company.links)
        return next(((peer, message) for peer, message in polled if message is not None), None)

    def wait(self) -> None:
        for peer, link in self._company.links.items():
            if link.ended and not self.congested and self._party._circle.awaits(peer):
                raise ProtocolError(f"party {peer} ended the run early")
        self._company.changed.wait()


def _gather(
    connector: Connector, links: dict[str, Connection], timeout: float, missing: dict[str, str]
) -> None:
    deadline = time.monotonic() + timeout
    while absent := sorted(connector.pins.keys() - links.keys()):
        if not connector.changed.wait(deadline - time.monotonic()):
            late = f"no link within {timeout:g} s"
            missing |= {peer: f"{late} ({connector.why_absent(peer)})" for peer in absent}
            whom = ", ".join(f"party {peer} ({connector.why_absent(peer)})" for peer in absent)
            raise LinkError(f"{late} to {whom}")
        arrivals = connector.take()
        links |= {peer: link for peer, link in arrivals if isinstance(link, Connection)}
        for peer, arrival in arrivals:
            if isinstance(arrival, Error):
                missing[peer] = str(arrival)
                raise arrival


def in_order(listed: Federation, first: str | None, second: str | None) -> list[str]:
    """By name, but for the two that were chosen."""
    names = sorted(member.name for member in listed.members)
    if not {first, second} <= {None, *names} or first and first == second:
        raise InputError(f"first and second must name two of the parties: {', '.join(names)}")
    rest = [name for name in names if name not in (first, second)]
    return [first or rest.pop(0), second or rest.pop(0), *rest] if len(names) > 2 else names


def meet(
    party: Participant,
    listed: Federation,
    key: Identity,
    bind: str | int | None,
    timeout: float,
    silence: float,
    recorder: Recorder,
) -> None:
    require_seconds("timeout", timeout, 0)
    listed.require_reachable()
    us = listed.member_for(key)
    peers = [member for member in listed.members if member is not us]
    connector = Connector(us.name, key, {peer.name: peer.certificate for peer in peers}, silence)
    company, failure, circle = Company({}, connector.changed), None, party._circle
    recorder.name_parties({member.name: member.certificate for member in listed.members})
    roles = dict(zip(("first", "second"), circle.parties, strict=False))
    recorder.fields["terms"] = recorder.fields.get("terms", {}) | roles
    recorder.fields |= {"party": us.name, "federation_fingerprint": listed.roll[: terms.SHOWN]}
    try:
        with connector:
            reach_out(connector, us, peers, us.address if bind is None else Address.parse(bind))
            recorder.begun = True
            _gather(connector, company.links, timeout, recorder.missing)
        recorder.fields |= {"size_sent": len(circle.items), "security": "passive"}
        drive([(party, post := _Post(company, party))], post.wait)
        company.part()
    except BaseException as error:
        failure = error
        raise
    finally:
        recorder.sizes |= circle.peer_sizes
        for link in company.links.values():
            link.begin_closing(failure)
        for link in company.links.values():
            link.close()


def intersect(
    items: Iterable[Any] | Items,
    *,
    federation: StrPath,
    identity: StrPath | Identity,
    first: str | None = None,
    second: str | None = None,
    context: bytes = b"",
    bind: str | int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    silence: float = DEFAULT_SILENCE,
    max_peer_items: int = DEFAULT_MAX_PEER_ITEMS,
    min_peer_items: int = 0,
    threads: int | None = None,
    backend: str | None = None,
    record: StrPath | None = None,
) -> Result | None:
    """Find the items that all of a federation's three or more parties hold, over TLS.

    The call blocks until all have finished. It has only passive security, so it is refused if the
    federation file requires active. The file's other settings are for counts, and play no part.

    Args:
        items: Our keys, as for a `psi.Receiver`.
        federation: The path of the file that `fedrw federation` wrote.
        identity: Our identity, or the path of its key file.
        first: The party that learns the result. The default is the first by name.
        second: The party that must not collude with that one. The default is the next by name.
        context: Bytes that all must give alike. The command gives b"2 columns" for a key of two
            columns, and so on, and none for one.
        bind: The address to listen on, if not ours in the federation file.
        timeout: The seconds to wait for the peers to turn up.
        silence: The seconds for which a link may show no sign of life.
        min_peer_items: A peer that announces fewer distinct items is refused.
        max_peer_items: A peer with more distinct items is refused.
        threads: The most threads to compute on. The default is every core.
        backend: The curve arithmetic: "ifma", "portable" or "openssl". The default is the fastest.
        record: A new .json file, or a folder, for a signed record of the run. See `verify`.

    Returns:
        The result at the `first` party, and None at the others.

    Raises:
        InputError: An item, an option or one of our files cannot be used.
        ProtocolError: A peer's settings differ from ours, or its messages are damaged.
        LinkError: A peer did not come, or was lost.
    """
    listed = Federation.load(federation)
    key = identity if isinstance(identity, Identity) else Identity.load(identity)
    options: dict[str, Any] = {
        "context": context,
        "max_peer_items": max_peer_items,
        "min_peer_items": min_peer_items,
        "threads": threads,
        "backend": backend,
    }
    party = participant(items, listed, key, in_order(listed, first, second), **options)
    with Recorder(record, "fedrw.intersect", key) as recorder:
        meet(party, listed, key, bind, timeout, silence, recorder)
    return party.result


def participant(
    items: Iterable[Any] | Items,
    listed: Federation,
    key: Identity,
    order: list[str],
    **options: Any,
) -> Participant:
    return Participant(
        items,
        name=listed.member_for(key).name,
        parties=order,
        security=listed.settings.security,
        **options,
    )
