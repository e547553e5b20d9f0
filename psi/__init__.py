"""Private set intersection: two sides learn what they have in common, and nothing else."""

from psi._errors import Error, InputError, LinkError, ProtocolError
from psi._intersect import intersect
from psi._items import Items
from psi._parties import Receiver, Sender
from psi._primitives.curve import backend
from psi._result import Result, Stats

__all__ = [
    "Error",
    "InputError",
    "Items",
    "LinkError",
    "ProtocolError",
    "Receiver",
    "Result",
    "Sender",
    "Stats",
    "backend",
    "intersect",
]
