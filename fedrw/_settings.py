"""What all parties must agree on, and the first message, which checks that they do."""

import dataclasses
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fedrw._keys import MATCHES
from psi import InputError, ProtocolError
from psi._shared import (
    read_greeting,
    require_agreement,
    require_choice,
    require_protocol,
    write_greeting,
)

MODES = ("pairwise",)
MAX_PARTIES = 1000
_MAGIC = b"fedrw"


@dataclass(frozen=True)
class Settings:
    protocol: str = "auto"
    mode: str = "pairwise"
    match: str = "exact"

    def __post_init__(self) -> None:
        require_protocol(self.protocol, "counts")
        require_choice("mode", self.mode, MODES)
        require_choice("match", self.match, tuple(MATCHES))


def roster(parties: Iterable[str]) -> tuple[str, ...]:
    """The names in the order that every party will use."""
    if isinstance(parties, str) or not isinstance(parties, Iterable):
        raise InputError("parties must be a list of names")
    names = list(parties)
    if not all(isinstance(name, str) and name.isprintable() and name.strip() for name in names):
        raise InputError("a party's name must be a str of printable characters")
    if len(set(names)) < len(names):
        raise InputError("two parties have the same name; rename one")
    if not 2 <= len(names) <= MAX_PARTIES:
        raise InputError(f"a count takes 2 to {MAX_PARTIES} parties, not {len(names)}")
    return tuple(sorted(names))


def line_digest(*lines: str) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


@dataclass(frozen=True)
class Greeting:
    settings: Settings
    parties: tuple[str, ...]
    context: str  # In hex.

    @property
    def _shared(self) -> dict[str, Any]:
        digests = {"parties": line_digest(*self.parties), "context": line_digest(self.context)}
        return dataclasses.asdict(self.settings) | digests

    @property
    def binding(self) -> str:
        return line_digest(*(f"{name}={value}" for name, value in sorted(self._shared.items())))

    def _fields(self, sender: str, recipient: str) -> dict[str, Any]:
        return self._shared | {"route": line_digest(sender, recipient)}

    def write(self, sender: str, recipient: str) -> bytes:
        return write_greeting(_MAGIC, self._fields(sender, recipient))

    def check(self, message: bytes, sender: str, recipient: str) -> None:
        ours = self._fields(sender, recipient)
        theirs = read_greeting(_MAGIC, message)
        route = ours.pop("route")
        require_agreement(ours, theirs)
        if theirs.get("route") != route:
            raise ProtocolError("the message was written by another party, or for another")
