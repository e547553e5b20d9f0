"""Scores for choices, read from a chat model's reply."""

import itertools
import math
import re
import string
from collections.abc import Sequence

# At each position of a reply: the token written, and the likeliest ones' log-probabilities.
Position = tuple[str, dict[str, float]]
UNLISTED = 0.01  # The most that a choice gets when the reply says nothing of it.
_THOUGHT = re.compile(r".*</think>|\s*<think>.*", re.DOTALL)  # The second was cut short.
# vLLM spells out the token that ends a turn, such as <|im_end|>, and llama.cpp gives it as nothing.
_END_OF_TURN = re.compile(r"(<[^<>\s]+>)?")


def without_thought(text: str, positions: list[Position]) -> tuple[str, list[Position]]:
    """The reply after a reasoning model's thinking."""
    thought = _THOUGHT.match("".join(token for token, _ in positions))
    starts = itertools.accumulate((len(token) for token, _ in positions), initial=0)
    pairs = zip(positions, starts, strict=False)
    kept = [position for position, start in pairs if not thought or start >= thought.end()]
    if found := _THOUGHT.match(text):
        text = text[found.end() :]
    return text, kept


def _bare(text: str) -> str:
    return " ".join(text.casefold().split()).strip(" \"'`*")


def can_tell_apart(choices: Sequence[str]) -> bool:
    return len({_bare(choice) or choice for choice in choices}) == len(set(choices))


def _may_be(begun: str, choice: str) -> bool:
    return choice.startswith(begun) or begun.rstrip(string.punctuation) == choice


def from_logprobs(positions: Sequence[Position], choices: Sequence[str]) -> list[float] | None:
    """Follows the reply for as long as it could become more than one choice.

    A token that the model did not write gives its probability, in equal parts, to the choices
    that start so. None if the reply does not start with a choice.
    """
    bare = [_bare(choice) or choice for choice in choices]
    mass = [0.0] * len(choices)
    written, reached, least = "", 1.0, UNLISTED
    reply = _bare("".join(token for token, _ in positions))
    begins = [re.match(rf"{re.escape(choice)}(?!\w)", reply, re.ASCII) for choice in bare]

    def candidates(text: str, *, ended: bool = False) -> list[int]:
        begun = _bare(text)
        if begun and text[-1].isspace():  # "1 " may become "1 star", but no longer "10".
            bounded = [c for c in bare if not c.startswith(begun) or f"{c} "[len(begun)] == " "]
        else:
            bounded = bare
        fits = (begun == c if ended else c in bounded and _may_be(begun, c) for c in bare)
        return [at for at, fit in enumerate(fits) if fit]

    def after(token: str) -> list[int]:
        going_on = candidates(written + token) if token else []
        return going_on or candidates(written, ended=True) * bool(_END_OF_TURN.fullmatch(token))

    def give(chance: float, to: list[int]) -> None:
        for at in to:
            mass[at] += chance / len(to)

    for token, listed in positions:
        for other, logprob in listed.items():
            least = min(least, reached * math.exp(logprob))
            if other != token and _bare(written + other):
                give(reached * math.exp(logprob), after(other))
        left = candidates(written + token)
        if not left:
            left = candidates(written, ended=True)
            give(reached * math.exp(listed[token]), left)
            break
        written += token
        reached *= math.exp(listed[token])
        if len(left) == 1:
            give(reached, left)
            break
    else:
        left = candidates(written, ended=True)
        give(reached, left)
    if not any(begins[at] for at in left):  # "The answer..." is no vote for "theatre".
        return None
    return [math.log(max(chance or least / 2, 1e-30)) for chance in mass]


def from_text(reply: str, choices: Sequence[str]) -> list[float] | None:
    """Favours the choice that the reply names first. None if it names none."""
    named = []
    for at, choice in enumerate(choices):
        words = r"\s+".join(map(re.escape, choice.split()))
        # "A" is a choice, and "a" an article. Scripts without spaces have no word boundaries.
        flags = re.ASCII | (re.IGNORECASE if len(choice) > 1 else 0)
        if found := re.search(rf"(?<!\w){words}(?!\w)", reply, flags):
            named.append((found.start(), -len(choice), at))
    if not named:
        return None
    first = choices[min(named)[2]]
    return [math.log(1 - UNLISTED if c == first else UNLISTED / len(choices)) for c in choices]
