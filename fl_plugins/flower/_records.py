"""What the server and the clients say to each other, as the fields of one ConfigRecord."""

from collections.abc import Mapping
from typing import Any, TypeVar

from flwr.app import ConfigRecord, Message, RecordDict

from fedrw import ProtocolError

ACTION = RECORD = "fedrw"
VERSION = 1
ABORT = -1  # In place of a step's number.
_Value = TypeVar("_Value")
Fields = Mapping[str, Any]


def content(fields: Fields) -> RecordDict:
    return RecordDict({RECORD: ConfigRecord({"version": VERSION, **fields})})


def fields_of(message: Message) -> Fields:
    record = message.content.get(RECORD)
    if not isinstance(record, ConfigRecord):
        raise ProtocolError("the message is not one of fedrw's")
    if record.get("version") != VERSION:
        raise ProtocolError("the server and the client have different releases of fedrw")
    return dict(record)


def one(fields: Fields, name: str, kind: type[_Value]) -> _Value:
    if type(value := fields.get(name)) is not kind:
        raise ProtocolError(f"the message's {name} is missing or malformed")
    return value


def many(fields: Fields, name: str, kind: type[_Value]) -> list[_Value]:
    values = one(fields, name, list)
    return [one({name: value}, name, kind) for value in values]


def addressed(fields: Fields) -> dict[str, bytes]:
    """The envelopes, by the party that each is from or for."""
    peers, envelopes = many(fields, "peers", str), many(fields, "envelopes", bytes)
    if not len(set(peers)) == len(peers) == len(envelopes):
        raise ProtocolError("the message's envelopes are repeated or unaddressed")
    return dict(zip(peers, envelopes, strict=True))
