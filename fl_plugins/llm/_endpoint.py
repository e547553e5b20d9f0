"""A model behind an OpenAI-compatible chat endpoint."""

import json
import math
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import openai

from fedrw import Error, InputError, LinkError
from fedrw._shared import require_count, require_seconds
from fl_plugins.llm import _reading
from fl_plugins.llm._meter import Floats, PartlyAnswered, Usage
from fl_plugins.llm._prompt import Prompt, texts

_TOO_LONG = re.compile(r"context[ _](length|size|window)|too long|too many tokens", re.IGNORECASE)
_HINTS = {401: "check api_key", 403: "check api_key", 404: "check base_url and the model's name"}


class Endpoint:
    """`model` at `base_url`, asked at temperature 0. Its host sees every prompt.

    `api_key` is never taken from the environment, where it may be another host's.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str,
        api_key: str | None = None,
        concurrency: int = 4,
        retries: int = 5,
        timeout: float = 120,
        max_new_tokens: int = 256,
        max_characters: int = 100_000,
    ) -> None:
        if not isinstance(base_url, str) or not re.match(r"https?://[^/]", base_url):
            raise InputError("base_url must be an address such as http://127.0.0.1:8000/v1")
        require_count("concurrency", concurrency)
        require_count("retries", retries, least=0)
        require_count("max_new_tokens", max_new_tokens)
        require_count("max_characters", max_characters)
        require_seconds("timeout", timeout, 0)
        self._model, self._concurrency = model, concurrency
        self._max_new_tokens, self._max_characters = max_new_tokens, max_characters
        self._lock, self._said = threading.Lock(), set[str]()
        self._asks_logprobs = True
        self.name, self.usage = f"{model} {max_new_tokens} {max_characters}", Usage()
        self.logprobs: bool | None = None  # Whether the latest score came with them.
        hooks = {"request": [lambda _: self._count(Usage(requests=1))]}
        self._client = openai.OpenAI(
            base_url=base_url,
            api_key=api_key or "none",
            max_retries=retries,
            timeout=timeout,
            # A redirect would take the rows to a host that the user did not name.
            http_client=openai.DefaultHttpxClient(event_hooks=hooks, follow_redirects=False),
        )

    def _count(self, cost: Usage) -> None:
        with self._lock:
            self.usage += cost

    def score(self, prompts: Sequence[str], choices: Sequence[str]) -> Floats:
        """From the reply's log-probabilities or, where it has none, from its text."""
        choices, unread = texts("choices", choices, least=1), list[str]()
        listed = ", ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
        instruction = f"Reply with what comes next, which is exactly one of: {listed}\n\n"
        most = 8 + max(len(choice.encode()) for choice in choices) // 2

        def score_one(prompt: str) -> list[float]:
            text, positions = self._complete(instruction, prompt, most, logprobs=True)
            scores = _reading.from_logprobs(positions, choices) or _reading.from_text(text, choices)
            self.logprobs = bool(positions) if text else self.logprobs
            unread.extend([] if scores else [prompt])
            return scores or [-math.log(len(choices))] * len(choices)

        scores = np.array(self._each(score_one, prompts)).reshape(-1, len(choices))
        if self.logprobs is False:
            self._say("the endpoint gives no log-probabilities; scoring by the generated answer")
        if unread:
            self._say("some replies name none of the choices; those score all choices alike")
        return scores

    def generate(self, prompts: Sequence[str]) -> list[str]:
        return self._each(
            lambda prompt: self._complete("", prompt, self._max_new_tokens)[0], prompts
        )

    def _say(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            warnings.warn(notice, stacklevel=3)

    def _each(self, ask: Callable[[str], Any], prompts: Sequence[str]) -> list[Any]:
        prompts, answered, failures = texts("prompts", prompts), {}, list[Error]()

        def attempt(at: int) -> None:
            try:
                if not failures:
                    answered[at] = ask(prompts[at])
            except Error as error:
                failures.append(error)

        with ThreadPoolExecutor(self._concurrency) as pool:
            list(pool.map(attempt, range(len(prompts))))
        if failures and isinstance(failures[0], LinkError):
            partly = PartlyAnswered(str(failures[0]))
            partly.answered = answered
            raise partly
        if failures:
            raise failures[0]
        return [answered[at] for at in range(len(prompts))]

    def _complete(
        self, instruction: str, text: str, most: int, *, logprobs: bool = False
    ) -> tuple[str, list[_reading.Position]]:
        # An endpoint's error may quote the prompt or the key, so its text is never passed on.
        prompt = Prompt.of(text).fitted(lambda cut: len(cut) <= self._max_characters)
        while True:
            asking = logprobs and self._asks_logprobs
            content = (instruction + prompt).encode(errors="replace").decode()
            try:
                reply = self._client.chat.completions.create(
                    model=self._model,
                    messages=[{"role": "user", "content": content}],
                    temperature=0,
                    max_tokens=most,
                    logprobs=asking or openai.omit,
                    top_logprobs=20 if asking else openai.omit,
                )
                return self._read(reply)
            except openai.APIStatusError as error:
                status = error.status_code
                refused = status in (400, 403, 413, 422)
                if refused and asking and "logprobs" in str(error):
                    self._asks_logprobs = False
                elif status == 413 or refused and _TOO_LONG.search(str(error)):
                    prompt = _shorter(prompt)
                else:
                    hint = _HINTS.get(status, "see its log" if refused else "try again later")
                    raise LinkError(f"the endpoint answered HTTP {status}; {hint}") from None
            except openai.APITimeoutError:
                raise LinkError("the endpoint did not answer in time; raise timeout") from None
            except openai.APIConnectionError:
                raise LinkError("the endpoint cannot be reached; check base_url") from None
            except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
                raise LinkError("the reply is not a chat completion; check base_url") from None

    def _read(self, reply: Any) -> tuple[str, list[_reading.Position]]:
        choice, used = reply.choices[0], reply.usage
        tokens = (used.prompt_tokens or 0, used.completion_tokens or 0) if used else (0, 0)
        self._count(Usage(1, 0, *tokens))
        positions = [
            (at.token, {e.token: min(float(e.logprob), 0) for e in (*(at.top_logprobs or ()), at)})
            for at in choice.logprobs and choice.logprobs.content or ()
        ]
        return (choice.message.content or "").strip(), positions


def _shorter(prompt: Prompt) -> Prompt:
    return prompt.fitted(lambda cut: len(cut) <= 0.7 * len(prompt))
