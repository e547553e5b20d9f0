"""Each sample's number of copies across a federation, counted privately, as training weights."""

from fedrw._count import count
from fedrw._counts import Counts
from fedrw._party import Party
from fedrw._simulate import simulate
from psi import Error, InputError, LinkError, ProtocolError

__all__ = [
    "Counts",
    "Error",
    "InputError",
    "LinkError",
    "Party",
    "ProtocolError",
    "count",
    "simulate",
]
