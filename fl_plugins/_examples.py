"""A client's rows for the query-only methods: checked, and with copies merged."""

import contextlib
import math
import numbers
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fedrw import InputError
from fedrw._matching import exact_text
from fedrw._weighting import PARTIAL, WEIGHT
from fl_plugins._weights import checked
from fl_plugins.llm._prompt import is_list

Label = str | float | None
MIXED = f"some rows have a {WEIGHT} and some have none; give it to all or to none"


@dataclass(repr=False)
class Example:
    text: str
    label: Label
    choices: tuple[str, ...]
    weight: float = 0  # Of all its copies together.
    copies: int = 0


def choices_of(row: Mapping[str, Any], what: str) -> tuple[str, ...]:
    given = row.get("choices")
    if given is None:
        return ()
    choices = tuple(given) if is_list(given) else (None,)
    if not all(isinstance(c, str) and c.strip() for c in choices):
        raise InputError(f"the choices of {what} must be a list of texts, with no blank one")
    return tuple(dict.fromkeys(map(exact_text, choices)))


def as_label(value: object) -> Label:
    """None for what is neither text nor a finite number."""
    if isinstance(value, str):
        return exact_text(value) or None
    with contextlib.suppress(OverflowError):  # An int may be too large for a float.
        if isinstance(value, numbers.Real) and math.isfinite(value):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
    return None


class Examples(list[Example]):
    """The distinct examples among rows that have any weight."""

    def __init__(self, rows: Any, problem: Callable[[Example], str | None] | None) -> None:
        """`problem` says what is wrong with an example's label. Without it, labels are ignored."""
        if not is_list(rows):
            raise InputError("the rows must be a list of dicts with text and label")
        distinct: dict[Any, Example] = {}
        self.weighted: set[bool] = set()
        partial = False
        for at, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise InputError(f"row {at} is not a dict with text and label")
            self.weighted.add(WEIGHT in row)
            partial = partial or row.get(PARTIAL) is True
            weight = checked(row.get(WEIGHT, 1), f"the {WEIGHT} of row {at}")
            if weight.ndim:
                raise InputError(f"the {WEIGHT} of row {at} must be one number")
            if not weight:
                continue
            if "text" not in row:
                raise InputError(f"row {at} has no text; it must be under the key 'text'")
            text = exact_text(row["text"]) if isinstance(row["text"], str) else ""
            if not text:
                raise InputError(f"row {at} has no text; remove it, or give it a {WEIGHT} of 0")
            label = as_label(row.get("label")) if problem else None
            key = text, label, choices_of(row, f"row {at}")
            example = distinct.setdefault(key, Example(*key))
            if problem and (wrong := problem(example)):
                hint = "; it is a number, so give its name" if isinstance(label, int) else ""
                raise InputError(f"the label of row {at} {wrong}{hint}")
            example.weight += float(row.get(WEIGHT, 1))
            example.copies += 1
        if len(self.weighted) > 1:
            raise InputError(MIXED)
        if partial:
            warnings.warn(
                "the rows' weights are partial: their count left out a party", stacklevel=1
            )
        super().__init__(distinct.values())

    def content(self) -> list[Any]:
        return [list(vars(example).values()) for example in self]
