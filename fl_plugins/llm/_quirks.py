"""How OpenAI-compatible servers differ, as far as their answers show it."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, Self

_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|too long|too many tokens|input token count"
)
_OTHER_LENGTH_FIELD = re.compile(r"use \W*max_completion_tokens")
_LEAST_CONTEXT, _MOST_CHARACTERS = 256, 6  # In tokens, and for each token of common text.


def complaint(response: Any, content: str) -> str:
    """The server's own words: it may quote the request, and a row must not pass for them."""
    quoted = json.dumps(content), json.dumps(content, ensure_ascii=False)
    return str(response.text.replace(quoted[0][1:-1], "").replace(quoted[1][1:-1], "")).lower()


def says_too_long(said: str) -> bool:
    return bool(_TOO_LONG.search(said))


def may_be_cut(content: str, tokens: int) -> bool:
    """Ollama cuts a prompt to its context's size, or to half of that and 2, and says nothing.

    The size is a power of two unless someone has chosen another.
    """
    at_a_limit = any((tokens + off).bit_count() == 1 for off in range(-2, 2))
    too_few = len(content) > _MOST_CHARACTERS * tokens or len(content.split()) > tokens
    return tokens >= _LEAST_CONTEXT and (at_a_limit or too_few)


@dataclass(frozen=True)
class Accepted:
    """The fields that a server has not refused so far."""

    length_field: str = "max_tokens"
    top_logprobs: int = 20
    temperature: bool = True

    def fields(self, most: int, *, logprobs: bool) -> dict[str, Any]:
        fields: dict[str, Any] = {self.length_field: most}
        if self.temperature:
            fields["temperature"] = 0
        if logprobs and self.top_logprobs:
            fields |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        return fields

    def after(self, said: str, *, logprobs: bool) -> Self:
        """Without the field that a complaint is about. Each can go only once, so retries end."""
        if self.length_field == "max_tokens" and _OTHER_LENGTH_FIELD.search(said):
            return replace(self, length_field="max_completion_tokens")
        if logprobs and self.top_logprobs and "logprobs" in said:
            return replace(
                self, top_logprobs=5 * (self.top_logprobs > 5 and "top_logprobs" in said)
            )
        return replace(self, temperature=self.temperature and "temperature" not in said)
