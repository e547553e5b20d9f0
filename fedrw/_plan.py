"""What a party fixes before its first message, whatever its mode."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from psi import ProtocolError


@dataclass(frozen=True, repr=False)
class Plan:
    name: str
    parties: Sequence[str]
    protocol: str
    binding: str  # A digest of the settings, so that no message fits another count.
    max_concurrent: int
    max_peer_items: int
    key_holders: Sequence[str] = ()

    @property
    def peers(self) -> list[str]:
        return [name for name in self.parties if name != self.name]


@contextlib.contextmanager
def blaming(peer: str) -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        raise ProtocolError(f"with party {peer}: {error}") from None
