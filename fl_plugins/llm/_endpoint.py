"""A model behind an OpenAI-compatible chat endpoint."""

import json
import math
import re
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import numpy as np
import openai

from fedrw import Error, InputError, LinkError
from fl_plugins.llm import _quirks, _reading
from fl_plugins.llm._meter import Floats, Usage, digest, note_paid
from fl_plugins.llm._prompt import Prompt, texts
from psi._base import require_count, require_seconds

_ADDRESS = re.compile(r"https?://(\[[\w:.]+\]|[\w.-]+)(:\d{1,5})?(/\S*)?")
_HEADERS = "host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"
_HINTS = {401: "check api_key", 403: "check api_key", 404: "check base_url and the model's name"}
_HINTS |= dict.fromkeys(range(300, 400), "redirects are not followed, so give the final base_url")
_HINTS |= dict.fromkeys([408, 429, *range(500, 600)], "try again later")
_NO_LOGPROBS = "the endpoint gives no log-probabilities; scoring by the generated answer"
_WORDY = "some replies do not start with a choice; scoring those by the generated answer"
_UNREAD = (
    "some replies name none of the choices; those score all choices alike. "
    "A model that thinks first needs reasoning_tokens"
)
_SAMPLED = "the endpoint refuses temperature 0, so its answers may differ from run to run"
_FILTERED = "the endpoint's content filter blocked some prompts; those have no answer"
_EMPTY = (
    "the model refused some prompts or wrote nothing; those have no answer. "
    "A model that thinks first needs reasoning_tokens"
)
_CUT = (
    "the endpoint cuts long prompts without saying so; those were shortened and sent again. "
    "Raise its context size (OLLAMA_CONTEXT_LENGTH), or lower max_characters"
)
_TOO_LONG = (
    "the endpoint called some prompts too long; those lost text from their middle. "
    "Its context must also hold max_new_tokens and reasoning_tokens, so lower any large one"
)
_UNFINISHED = "some replies were cut off before their end; raise max_new_tokens"
_ALIKE = "some choices differ only in case, spacing or quotes, and an endpoint scores those alike"
_PADDING = "0 1 2 3 4 5 6 7 8 9\n"  # In front, where no server's cache of prompts hides it.


class _Completion(NamedTuple):
    text: str
    positions: list[_reading.Position]
    prompt_tokens: int
    finish_reason: str | None


class Endpoint:
    """A model behind an OpenAI-compatible chat server, asked at temperature 0.

    The server's host sees every prompt. This class needs the `openai` extra.

    Args:
        model: The name by which the server knows the model.
        base_url: The server's address, such as `http://127.0.0.1:8000/v1`. A query, such as
            Azure's `?api-version=`, goes with every request. Redirects are not followed.
        api_key: The server's key, if it needs one. It is never taken from the environment, where
            it may be another host's.
        concurrency: The most requests that are in flight at one time.
        retries: How often a request is repeated after HTTP 429, a server error or a timeout.
        timeout: The seconds to wait for the answer to a request.
        max_new_tokens: The most tokens in a reply from `generate`.
        max_characters: The length to which a longer prompt is shortened. A prompt that the server
            still calls too long is shortened further and sent again.
        reasoning_tokens: Further tokens for a model that thinks first. Its `<think>` block is
            left out of the reply.
        extra_body: More fields for each request, such as a server's switch to turn thinking off.

    Attributes:
        name: The name by which a checkpoint knows this model. It covers the address and the
            settings that shape a reply. If only the address has changed, set it to what it was.
        usage: What has been asked of the server so far.
        logprobs: Whether the latest score came with log-probabilities, or None before the first.

    Raises:
        fedrw.InputError: An argument is invalid.

    Examples:
        >>> hosted = Endpoint("my-model", base_url="http://127.0.0.1:8000/v1", concurrency=8)
        >>> hosted.usage.queries
        0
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
        reasoning_tokens: int = 0,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(base_url, str) or not _ADDRESS.fullmatch(base_url):
            raise InputError("base_url must be an address such as http://127.0.0.1:8000/v1")
        self._key = api_key.strip() if isinstance(api_key, str) else api_key
        if self._key and not (isinstance(self._key, str) and re.fullmatch(r"[ -~]+", self._key)):
            raise InputError("api_key must be one line of ASCII text")
        require_count("reasoning_tokens", reasoning_tokens, least=0)
        require_count("concurrency", concurrency)
        require_count("retries", retries, least=0)
        require_count("max_new_tokens", max_new_tokens)
        require_count("max_characters", max_characters)
        require_seconds("timeout", timeout, 0)
        try:
            extra = dict(extra_body or {})
        except (TypeError, ValueError):
            raise InputError("extra_body must be a dict") from None
        self._model, self._concurrency = model, concurrency
        self._max_new_tokens, self._max_characters = max_new_tokens, max_characters
        self._lock = threading.Lock()
        self._notices: dict[str, bool] = {}  # With whether each has been given as a warning.
        self._reasoning_tokens, self._extra = reasoning_tokens, extra
        self._accepted = _quirks.Accepted()
        settings = base_url.rstrip("/"), max_new_tokens, max_characters, reasoning_tokens
        self.name = f"{model} {digest(*settings, repr(self._extra))}"
        self.usage = Usage()
        self.logprobs: bool | None = None  # Whether the latest score came with them.
        hooks = {"request": [self._sending]}
        address, _, query = base_url.partition("?")
        self._query = dict(parse_qsl(query, keep_blank_values=True))
        self._client = openai.OpenAI(
            base_url=address.rstrip("/").removesuffix("/chat/completions"),  # As Azure shows it.
            default_query=self._query,
            api_key="none",
            max_retries=retries,
            timeout=timeout,
            # A redirect would take the rows to a host that the user did not name.
            http_client=openai.DefaultHttpxClient(event_hooks=hooks, follow_redirects=False),
        )

    def _sending(self, request: Any) -> None:
        """The client adds headers from the environment, and logs a key that it is given."""
        for name in set(request.headers) - set(_HEADERS):
            del request.headers[name]
        request.headers["authorization"] = f"Bearer {self._key or 'none'}"
        if self._key and "api-version" in self._query:
            request.headers["api-key"] = self._key  # Where Azure looks for it.
        self._count(Usage(requests=1))

    def _note(self, notice: str) -> None:
        with self._lock:
            self._notices.setdefault(notice, False)

    def _count(self, cost: Usage) -> None:
        with self._lock:
            self.usage += cost

    def score(self, prompts: Sequence[str], choices: Sequence[str]) -> Floats:
        """Score each choice as the continuation of each prompt.

        The choices are listed in the request, and the scores are read from the log-probabilities
        of the reply. If the server gives none, or the reply does not start with a choice, the first
        choice that it names gets a probability of 0.99. If it names none, all score alike, as they
        do when a content filter blocks the prompt. Each of these cases warns the first time.

        Args:
            prompts: The texts, each of which ends where the answer goes.
            choices: The possible answers.

        Returns:
            Log-probabilities, of shape (prompts, choices).

        Raises:
            fedrw.InputError: An argument is not a list of texts, a choice is blank, or a prompt
                cannot be made short enough.
            fedrw.LinkError: The server cannot be reached, refuses a request, or does not answer
                with a chat completion.
        """
        choices = texts("choices", choices, least=1)
        listed = ", ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
        instruction = f"Reply with what comes next, which is exactly one of: {listed}\n\n"
        most = 8 + max(len(choice.encode()) for choice in choices) // 2
        if not _reading.can_tell_apart(choices):
            self._note(_ALIKE)

        def score_one(prompt: str) -> list[float]:
            text, positions, *_ = self._complete(instruction, prompt, most, logprobs=True)
            if text:
                self.logprobs = bool(positions)
            if scores := _reading.from_logprobs(positions, choices):
                return scores
            if scores := _reading.from_text(text, choices):
                self._note(_WORDY if positions else _NO_LOGPROBS)
                return scores
            if text:
                self._note(_UNREAD)
            return [-math.log(len(choices))] * len(choices)

        return np.array(self._each(score_one, prompts)).reshape(-1, len(choices))

    def generate(self, prompts: Sequence[str]) -> list[str]:
        """Ask for a reply to each prompt.

        Args:
            prompts: The texts, each of which is sent as one user message.

        Returns:
            The replies, in the order of the prompts. One that was blocked, refused or left
            unwritten is empty. The first such reply gives a warning, as does the first that
            is cut off.

        Raises:
            fedrw.InputError: `prompts` is not a list of texts, or one cannot be made short enough.
            fedrw.LinkError: The server cannot be reached, refuses a request, or does not answer
                with a chat completion.
        """

        def generate_one(prompt: str) -> str:
            reply = self._complete("", prompt, self._max_new_tokens)
            if reply.text and reply.finish_reason == "length":
                self._note(_UNFINISHED)
            return reply.text

        return self._each(generate_one, prompts)

    def _each(self, ask: Callable[[str], Any], prompts: Sequence[str]) -> list[Any]:
        prompts = texts("prompts", prompts)
        answered: dict[int, Any] = {}
        failures: list[Error] = []

        def attempt(at: int) -> None:
            try:
                if not failures:
                    answered[at] = ask(prompts[at])
            except Error as error:
                failures.append(error)

        try:
            with ThreadPoolExecutor(self._concurrency) as pool:
                list(pool.map(attempt, range(len(prompts))))
            for notice, given in sorted(self._notices.items()):
                self._notices[notice] = True
                if not given:
                    warnings.warn(notice, stacklevel=3)
            if failures:
                raise failures[0]
        except BaseException as error:  # Ctrl-C too, once the requests in flight have ended.
            note_paid(error, self, dict(answered))
            raise
        return [answered[at] for at in range(len(prompts))]

    def _complete(
        self, instruction: str, text: str, most: int, *, logprobs: bool = False
    ) -> _Completion:
        prompt = Prompt.of(text).fitted(lambda cut: len(cut) <= self._max_characters)
        while True:
            content = (instruction + prompt).encode(errors="replace").decode()
            reply = self._request(content, most + self._reasoning_tokens, logprobs)
            if reply is not None and not self._was_cut(content, reply):
                break
            self._note(_TOO_LONG if reply is None else _CUT)
            prompt = _shorter(prompt)
        self._count(Usage(queries=1))
        if not reply.text:
            self._note(_FILTERED if reply.finish_reason == "content_filter" else _EMPTY)
            return reply._replace(positions=[])
        return reply

    def _was_cut(self, content: str, reply: _Completion) -> bool:
        """If it was, a longer prompt makes the server read no more tokens."""
        if not _quirks.may_be_cut(content, reply.prompt_tokens):
            return False
        longer = self._request(_PADDING + content, 16, logprobs=False)  # Some refuse fewer.
        return longer is not None and longer.prompt_tokens == reply.prompt_tokens

    def _request(self, content: str, most: int, logprobs: bool) -> _Completion | None:
        """None if the server calls the prompt too long."""
        # An endpoint's error may quote the prompt or the key, so its text is never passed on.
        while True:
            accepted = self._accepted
            try:
                reply = self._client.chat.completions.create(
                    model=self._model,
                    messages=[{"role": "user", "content": content}],
                    extra_body=accepted.fields(most, logprobs=logprobs) | self._extra,
                )
                if not accepted.temperature:
                    self._note(_SAMPLED)
                return self._read(reply)
            except openai.APIStatusError as error:
                status = error.status_code
                if status == 400 and error.code == "content_filter":
                    return _Completion("", [], 0, "content_filter")
                refused = status in (400, 403, 413, 422)
                said = _quirks.complaint(error.response, content) if refused else ""
                if accepted.after(said, logprobs=logprobs) != accepted:
                    with self._lock:  # Another request may have learnt something meanwhile.
                        if self._accepted is accepted:
                            self._accepted = accepted.after(said, logprobs=logprobs)
                elif status == 413 or _quirks.says_too_long(said):
                    return None
                else:
                    hint = _HINTS.get(status, "see its log")
                    raise LinkError(f"the endpoint answered HTTP {status}; {hint}") from None
            except openai.APITimeoutError:
                raise LinkError("the endpoint did not answer in time; raise timeout") from None
            except openai.APIConnectionError:
                raise LinkError("the endpoint cannot be reached; check base_url") from None
            except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
                raise LinkError("the reply is not a chat completion; check base_url") from None

    def _read(self, reply: Any) -> _Completion:
        choice, used = reply.choices[0], reply.usage
        read, wrote = (used.prompt_tokens or 0, used.completion_tokens or 0) if used else (0, 0)
        self._count(Usage(prompt_tokens=read, completion_tokens=wrote))
        if choice.finish_reason == "content_filter":
            return _Completion("", [], read, "content_filter")
        positions = []
        if choice.logprobs and choice.logprobs.content:
            for written in choice.logprobs.content:
                likeliest = [*(written.top_logprobs or ()), written]
                logprobs = {entry.token: min(float(entry.logprob), 0) for entry in likeliest}
                positions.append((written.token, logprobs))
        text, positions = _reading.without_thought(choice.message.content or "", positions)
        return _Completion(text.strip(), positions, int(read), choice.finish_reason)


def _shorter(prompt: Prompt) -> Prompt:
    return prompt.fitted(lambda cut: len(cut) <= 0.7 * len(prompt))
