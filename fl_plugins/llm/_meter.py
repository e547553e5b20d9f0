"""Counting what a model is asked, paying for each request once, and stopping at a budget."""

import contextlib
import copy
import hashlib
import json
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedrw import Error, InputError
from fl_plugins.llm._journal import Journal
from fl_plugins.llm._prompt import texts
from psi._base import StrPath, archive, require_count

Floats = NDArray[np.float64]
_BATCH = 64  # Prompts between two writes to the checkpoint.
_SCORES = "the model's score must give log-probabilities of shape (prompts, choices), with no NaN"


class Model(Protocol):
    """What FedOne and Fed-ICL need of a model. Any object with a `score` method will do.

    The meter takes a model to be deterministic, and never repeats a request. A model may also have:

    - `generate(prompts)`, which gives a text for each prompt, for numbers and free text;
    - `usage`, a running `Usage`, so that its tokens and requests are counted;
    - `name`, which keeps a checkpoint from being used with another model;
    - `embedding_size`, `embedding_std` and a `soft_prompt` argument of `score`, for soft prompts.
    """

    def score(self, prompts: Sequence[str], choices: Sequence[str], /) -> ArrayLike:
        """Score each choice as the continuation of each prompt.

        Args:
            prompts: The texts, each of which ends where the answer goes.
            choices: The possible answers.

        Returns:
            Log-probabilities, of shape (prompts, choices), with no NaN.
        """


@dataclass(frozen=True)
class Usage:
    """What was asked of a model. Two of these can be added or subtracted.

    Args:
        queries: The number of prompts that reached the model.
        requests: The number of HTTP requests with their retries, or of batches that were run.
        prompt_tokens: The number of tokens that the model read, as it reports them.
        completion_tokens: The number of tokens that the model wrote, as it reports them.
        reused: The number of prompts that were not sent, because their answer was known.

    Attributes:
        tokens: The sum of `prompt_tokens` and `completion_tokens`. Each argument is an attribute
            as well.

    Examples:
        >>> (Usage(prompt_tokens=10) + Usage(completion_tokens=2)).tokens
        12
    """

    queries: int = 0
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    reused: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.sub, vars(self).values(), vars(other).values()))

    @property
    def tokens(self) -> int:
        """The number of tokens that the model read and wrote."""
        return self.prompt_tokens + self.completion_tokens


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on what a run may ask of its models.

    Args:
        queries: The most prompts that may reach a model, or None for no limit. It is never
            exceeded.
        tokens: The most tokens, or None for no limit. It is checked between batches, so it may be
            exceeded by one batch of up to 64 prompts. The model must count tokens in its `usage`.

    Raises:
        fedrw.InputError: A limit is not an int of at least 0.
    """

    queries: int | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        for limit in self.queries, self.tokens:
            if limit is not None:
                require_count("budget", limit, least=0)


class BudgetSpent(Error):
    """The next request would exceed the budget.

    A `Meter` raises this. `fedone.tune` and `fedicl.answer` do not: they warn, and return their
    result so far with `stopped` set.
    """


def note_paid(error: BaseException, model: object, answered: Mapping[int, Any]) -> None:
    """Have the error of a failed batch carry what was paid for, by position, to the meter."""
    vars(error)["_paid"] = id(model), answered


def _take_paid(error: BaseException, model: object) -> Mapping[int, Any]:
    """Those of a model inside this one are of other prompts, or in another order."""
    payer, answered = vars(error).pop("_paid", (None, {}))
    return answered if payer == id(model) else {}


def _is_blank(answer: str | list[float]) -> bool:
    """What stands for a prompt that was blocked or got no usable reply."""
    return not answer or not isinstance(answer, str) and len(set(answer)) == 1 < len(answer)


def table_of(values: Any, rows: int, complaint: str) -> Floats:
    """What a user's function gave. numpy's own error would quote it."""
    with contextlib.suppress(TypeError, ValueError):
        if (table := np.asarray(values, float)).ndim == 2 and len(table) == rows:
            return table
    raise InputError(complaint)


def digest(*content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


@dataclass(repr=False)
class QueryLedger:
    """What the models of one run have answered and cost."""

    budget: Budget
    usage: Usage = Usage()
    known: dict[str, Any] = field(default_factory=dict)
    on_change: Callable[[], None] = lambda: None
    _journal: Journal | None = None
    _prepaid: dict[str, tuple[Any, Usage]] = field(default_factory=dict)
    _replaying: bool = False

    def keep_in(self, path: StrPath, run: str, *, replay: bool) -> None:
        self._journal, self._replaying = Journal(path, run), replay
        for keys, answers, cost in self._journal.batches:
            for at, (key, answer) in enumerate(zip(keys, answers, strict=True)):
                if key not in self.known:
                    self._prepaid[key] = answer, Usage() if at else Usage(*cost)
        if blank := sum(_is_blank(answer) for answer, _ in self._prepaid.values()):
            warnings.warn(
                f"{blank:,} of the {len(self._prepaid):,} prompts in {path} got no answer, and "
                "are not asked again; if the cause is mended, start a new checkpoint",
                stacklevel=3,
            )

    def unpaid(self, keys: Sequence[str]) -> list[str]:
        """Those to ask for. Answers from the checkpoint count now, as they did at first."""
        new = [key for key in dict.fromkeys(keys) if key not in self.known]
        self.require_room(len(new))
        for key in new:
            if key in self._prepaid:
                self.known[key], cost = self._prepaid.pop(key)
                self.usage += cost
        self.usage += Usage(reused=len(keys) - len(new))
        new = [key for key in new if key not in self.known]
        if new and self._prepaid and self._replaying:
            self._replaying = False
            warnings.warn(
                "the run has left the path in its checkpoint, and pays for new queries; "
                "has the machine or a library changed?",
                stacklevel=2,
            )
        return new

    def require_room(self, queries: int) -> None:
        most, tokens = self.budget.queries, self.budget.tokens
        if queries and most is not None and self.usage.queries + queries > most:
            raise BudgetSpent(f"the next step would exceed the budget of {most:,} queries")
        if queries and tokens is not None and self.usage.tokens >= tokens:
            raise BudgetSpent(f"the budget of {tokens:,} tokens is spent")

    def record(self, answers: dict[str, Any], cost: Usage) -> None:
        self.known |= answers
        self.usage += cost
        if self._journal and answers:
            self._journal.append([list(answers), list(answers.values()), astuple(cost)])
        self.on_change()


class Meter:
    """A wrapper that counts what a model is asked, asks it nothing twice, and keeps to a budget.

    Args:
        model: The model, as `Model` describes it.
        budget: The most queries that may reach the model, or a `Budget`. The default is no limit.
        checkpoint: A file that gets the answers as they arrive. A later meter on the same file
            takes them from it, and counts them in its usage. The file has the model's replies and
            digests of the prompts, so keep it as private as the prompts.

    Raises:
        fedrw.InputError: The budget is invalid, or the checkpoint is damaged or belongs to another
            model.

    Examples:
        >>> class Undecided:
        ...     def score(self, prompts, choices):
        ...         return [[-1.0] * len(choices) for _ in prompts]
        >>> meter = Meter(Undecided(), budget=100)
        >>> meter.score(["It is", "It is", "It was"], ["good", "bad"]).shape
        (3, 2)
        >>> meter.usage.queries, meter.usage.reused
        (2, 1)
    """

    def __init__(
        self, model: Any, *, budget: int | Budget | None = None, checkpoint: StrPath | None = None
    ) -> None:
        self._ledger = QueryLedger(budget if isinstance(budget, Budget) else Budget(queries=budget))
        self._model, self._number = model, 0
        if checkpoint is not None:
            self._ledger.keep_in(checkpoint, digest(self.name), replay=False)

    def _beside(self, model: Any, number: int) -> "Meter":
        """Another model on the same bill."""
        meter = copy.copy(self)
        meter._model, meter._number = model, number
        return meter

    def __getattr__(self, name: str) -> Any:
        if name not in ("embedding_size", "embedding_std"):
            raise AttributeError(name)
        return getattr(self._model, name)

    @property
    def name(self) -> str:
        """The model's `name`, or an empty text if it has none."""
        return str(getattr(self._model, "name", ""))

    @property
    def usage(self) -> Usage:
        """What has been asked through this meter so far."""
        return self._ledger.usage

    def score(
        self,
        prompts: Sequence[str],
        choices: Sequence[str],
        *,
        soft_prompt: ArrayLike | None = None,
    ) -> Floats:
        """Score each choice after each prompt, asking the model only for what is not yet known.

        Args:
            prompts: The texts, each of which ends where the answer goes.
            choices: The possible answers.
            soft_prompt: Embeddings to put in front of every prompt, for a model that takes them.

        Returns:
            Log-probabilities, of shape (prompts, choices).

        Raises:
            BudgetSpent: The new prompts would exceed the budget.
            fedrw.InputError: An argument is not a list of texts, the model has no `score` or gives
                unusable scores, or the budget is in tokens and the model reports none.
        """
        choices = texts("choices", choices)
        soft, detail = {}, ""
        if soft_prompt is not None:
            soft = {"soft_prompt": np.ascontiguousarray(soft_prompt, np.float32)}
            detail = hashlib.sha256(soft["soft_prompt"].data).hexdigest()

        def ask(batch: list[str]) -> list[Any]:
            given = self._require_method("score")(batch, list(choices), **soft)
            scores = table_of(given, len(batch), _SCORES)
            if scores.shape[1] != len(choices) or not (scores < np.inf).all():
                raise InputError(_SCORES)
            return list(scores.tolist())

        answers = self._answers(prompts, digest(self._number, choices, detail), ask)
        with archive.mistrusting("checkpoint"):
            return np.array(answers, float).reshape(len(answers), len(choices))

    def generate(self, prompts: Sequence[str]) -> list[str]:
        """Get a reply to each prompt, asking the model only for what is not yet known.

        Args:
            prompts: The texts to reply to.

        Returns:
            The replies, in the order of the prompts.

        Raises:
            BudgetSpent: The new prompts would exceed the budget.
            fedrw.InputError: `prompts` is not a list of texts, the model has no `generate` or does
                not give a text for each, or the budget is in tokens and the model reports none.
        """

        def ask(batch: list[str]) -> list[Any]:
            replies = texts("what the model generates", self._require_method("generate")(batch))
            if len(replies) != len(batch):
                raise InputError("the model's generate must give one text for each prompt")
            return replies

        return texts("a checkpoint's replies", self._answers(prompts, digest(self._number), ask))

    def _require_method(self, name: str) -> Any:
        method = getattr(self._model, name, None)
        if not callable(method):
            raise InputError(f"this needs a model with a {name} method, such as llm.LocalModel")
        return method

    def _answers(
        self, prompts: Sequence[str], request: str, ask: Callable[[list[str]], list[Any]]
    ) -> list[Any]:
        ledger = self._ledger
        prompts = texts("prompts", prompts)
        keys = [digest(request, prompt, getattr(prompt, "after", "")) for prompt in prompts]
        by_key = dict(zip(keys, prompts, strict=True))
        # Prompts of like length share a batch, so that little of it is padding.
        unpaid = sorted(ledger.unpaid(keys), key=lambda key: len(by_key[key]))
        for start in range(0, len(unpaid), _BATCH):
            batch = unpaid[start : start + _BATCH]
            before = self._reported()
            ledger.require_room(len(batch))
            try:
                answers = dict(zip(batch, ask([by_key[key] for key in batch]), strict=True))
            except BaseException as error:
                paid = _take_paid(error, self._model)
                self._record({batch[at]: got for at, got in paid.items()}, before)
                raise
            cost = self._record(answers, before)
            # A content filter may block a whole batch, at no cost.
            free = not cost.tokens and not cost.reused and not all(map(_is_blank, answers.values()))
            if free and ledger.budget.tokens:
                raise InputError("the model reports no tokens, so set the budget in queries")
        return [ledger.known[key] for key in keys]

    def _reported(self) -> Usage | None:
        usage = getattr(self._model, "usage", None)
        if isinstance(usage, Usage):
            return usage
        if self._ledger.budget.tokens is not None:
            raise InputError("a budget of tokens needs a model that counts them in its usage")
        return None

    def _record(self, answers: dict[str, Any], before: Usage | None) -> Usage:
        cost = self._model.usage - before if before else Usage(requests=1)
        self._ledger.record(answers, replace(cost, queries=len(answers), reused=0))
        return cost
