"""The server's side of FedOne: who trains in each round, and which prompt is kept."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from fedrw import InputError
from fedrw._matching import exact_text
from fl_plugins._examples import Examples
from fl_plugins._run import Progress, Runner, floats, read_clients
from fl_plugins.fedone._client import TuningClient
from fl_plugins.fedone._discrete import DiscreteSearch
from fl_plugins.fedone._sampling import draw
from fl_plugins.fedone._task import TuningTask
from fl_plugins.llm._meter import Budget, Floats, Meter, Usage
from fl_plugins.llm._prompt import texts
from psi._base import StrPath, require_count


@dataclass(frozen=True)
class Round:
    """The record of one round of FedOne, as an entry of `Tuned.history`.

    Attributes:
        number: The number of the round, from 1.
        clients: The positions of the clients that trained in this round.
        prompt: The server's prompt after this round. It is empty with `method="cma"`.
        loss: The weighted mean loss on the clients' batches, as they trained.
        validation_loss: The prompt's loss on the validation rows, or None without them.
        validation_accuracy: Its accuracy on them, from 0 to 1, or None without them.
        queries: The number of queries that the run has made so far.
    """

    number: int
    clients: tuple[int, ...]
    prompt: str
    loss: float
    validation_loss: float | None
    validation_accuracy: float | None
    queries: int


@dataclass(frozen=True, eq=False)
class Tuned:
    """The result of `tune`.

    Attributes:
        prompt: The prompt of the round with the least validation loss, or of the last round if
            there were no validation rows. It is empty if no round was completed.
        soft_prompt: With `method="cma"`, the embeddings that take the place of `prompt`, of shape
            (prompt_length, embedding_size). Otherwise it is None.
        history: The record of each round that was completed.
        usage: What the whole run asked of its models.
        stopped: Whether the budget ended the run before its last round.
    """

    prompt: str
    soft_prompt: Floats | None = field(repr=False)
    history: list[Round] = field(repr=False)
    usage: Usage
    stopped: bool
    _task: TuningTask = field(repr=False)

    def predict(self, model: Any, rows: Iterable[str]) -> list[str]:
        """Classify texts under the tuned prompt.

        Args:
            model: The model to query, which needs a `score` method.
            rows: The texts to classify.

        Returns:
            The likeliest label of each text. If the model scores all labels alike, as an endpoint
            does for a blocked prompt, that is the first label, and a warning names those texts.

        Raises:
            fedrw.InputError: `rows` is not a list of texts, or the model cannot score them.
            fedrw.LinkError: An endpoint does not answer.
        """
        cleaned = list(map(exact_text, texts("rows", rows)))
        chances = self._task.log_chances(Meter(model), [self.prompt], cleaned, self.soft_prompt)
        if tied := np.flatnonzero(np.ptp(chances[0], axis=1) == 0).tolist():
            warnings.warn(
                f"the model preferred no label for {len(tied):,} of the texts, so they got the "
                f"first; their indices are {tied}",
                stacklevel=2,
            )
        return [self._task.labels[at] for at in chances[0].argmax(1)]


class _TuningServer:
    def __init__(
        self, task: TuningTask, run: Runner, active: int, validation: Examples | None
    ) -> None:
        self._task, self._run, self._active, self._validation = task, run, active, validation
        self._weights = np.array([floats(said, "weight", least=0) for said in run.introductions])
        if active > len(self._weights):
            raise InputError(f"active is {active}, but there are {len(self._weights)} clients")
        if not self._weights.any():
            raise InputError("no client has a row with any weight")
        if task.soft:
            from fl_plugins.fedone import _soft

            self._search: _soft.SoftSearch | DiscreteSearch = _soft.SoftSearch(task, run.model)
        else:
            self._search = DiscreteSearch(task)
        self._rng = np.random.default_rng([task.seed, 0, 1])
        self.best: tuple[str, Floats | None] = "", None  # The plain template.
        self._least_loss = np.inf

    def play(self, number: int) -> Round:
        drawn, shares = draw(self._weights, self._active, self._rng)
        chosen = tuple(drawn.tolist())
        shared = self._search.broadcast()
        answers = self._run.ask({k: {**shared, "turn": [number, k]} for k in chosen})
        replies = [answers[k] for k in chosen]
        self._search.merge(replies, shares)
        prompt, soft = self._search.prompt()
        loss, accuracy = self._validate(prompt, soft)
        if loss is None or loss < self._least_loss:
            self.best = prompt, soft
            self._least_loss = np.inf if loss is None else loss
        trained = float(shares @ [floats(reply, "loss") for reply in replies])
        return Round(number, chosen, prompt, trained, loss, accuracy, self._run.usage.queries)

    def _validate(self, prompt: str, soft: Floats | None) -> tuple[float | None, float | None]:
        if (rows := self._validation) is None:
            return None, None
        weights = np.array([example.weight for example in rows])
        shares = weights / weights.sum()
        loss, accuracy = self._task.evaluate(self._run.model, [prompt], rows, shares, soft)
        return float(loss[0]), float(accuracy[0])


def _read_validation(task: TuningTask, rows: Any) -> Examples:
    try:
        if examples := task.read(rows):
            return examples
    except InputError as error:
        raise InputError(f"validation: {error}") from None
    raise InputError("validation has no row with any weight")


def tune(
    clients: Any,
    model: Any,
    *,
    template: str,
    labels: Sequence[str],
    candidates: Sequence[str] | None = None,
    prompt_length: int = 20,
    active: int = 1,
    rounds: int = 100,
    seed: int = 0,
    method: str = "gumbel",
    validation: Any = None,
    server_model: Any = None,
    budget: int | Budget | None = None,
    checkpoint: StrPath | None = None,
    progress: Progress = True,
    samples: int = 20,
    batch_size: int = 32,
    local_steps: int | None = None,
    learning_rate: float | None = None,
    temperature: float = 1.0,
    dimension: int = 500,
) -> Tuned:
    """Learn a classifier's prompt from the clients' labelled rows, by FedOne.

    In each round, `active` clients try prompts on their own rows and send back new parameters.
    The model is only queried. A warning is given if the budget ends the run early.

    Args:
        clients: A list with a list of rows for each client, or `fl_plugins.flower.Nodes`. A row
            is a dict with `text`, `label` and, optionally, `sample_weight`. Give a weight to every
            row or to none.
        model: The model that the clients query, which needs a `score` method, or a list with one
            for each client. Flower nodes use their own.
        template: The text that the model sees, with the fields `{prompt}` and `{text}`. The answer
            goes at its end, or at `{label}`. With `"cma"`, `{prompt}` comes first or is left out.
        labels: The possible labels, of which there must be at least two.
        candidates: The phrases from which a prompt is made, for `"gumbel"` and `"bdpl"`. Every
            party sees them, so never take them from the clients' rows. See `vocabulary`.
        prompt_length: The number of phrases, or of soft tokens, in the prompt: at most 1,000.
        active: The number of clients in a round. They are drawn by their total weight.
        rounds: The number of rounds.
        seed: The seed of all draws. The same seed repeats a run.
        method: `"gumbel"` learns a candidate for each position through a Gumbel-softmax, and
            `"bdpl"` learns the probabilities themselves. `"cma"` learns a soft prompt by CMA-ES,
            which needs the `cma` extra and a model that takes one, such as `llm.LocalModel`.
        validation: The server's own rows. With them the result is the round with the least loss
            on them, and without them it is the last round.
        server_model: The server's model, for validation. The default is the first model.
        budget: The most queries that the run may make, or an `llm.Budget`.
        checkpoint: A file that keeps the models' answers. Repeat the call to resume from it.
        progress: True prints the progress of a long run to standard error, and False does not.
            A function is called with each `Round`.
        samples: The number of prompts tried in a step, from 2 (4 for `"cma"`) to 1,000.
        batch_size: The number of distinct rows on which each of those prompts is tried.
        local_steps: The number of steps that a client takes in a round: at most 1,000. The default
            is 1, or 8 generations for `"cma"`.
        learning_rate: AdamW's learning rate. The default is 0.2 over the number of candidates.
        temperature: The temperature of the Gumbel-softmax.
        dimension: The length of the vector that `"cma"` searches over, from 2 to 5,000.

    Returns:
        The tuned prompt, with the record of each round and the cost of the run.

    Raises:
        fedrw.InputError: An option, a row or a model cannot be used, or the checkpoint is damaged
            or belongs to another run.
        fedrw.LinkError: An endpoint or a node does not answer.
        fedrw.ProtocolError: A node's reply is malformed.

    Examples:
        ```python
        clients = [
            [{"text": "Kind staff.", "label": "good"}, {"text": "A long wait.", "label": "bad"}],
            [{"text": "Clear advice.", "label": "good"}, {"text": "Nobody came.", "label": "bad"}],
        ]
        model = llm.LocalModel("distilbert/distilgpt2")
        tuned = fedone.tune(
            clients,
            model,
            template="{prompt} {text} It was",
            labels=["bad", "good"],
            candidates=["Review:", "Honestly,", "Today"],
            prompt_length=2,
            rounds=3,
        )
        print(tuned.prompt, tuned.predict(model, ["A spotless room."]))
        ```
    """
    require_count("active", active)
    require_count("rounds", rounds)
    if candidates is None and method in ("gumbel", "bdpl"):
        raise InputError("give candidates: your own phrases, or vocabulary(public_texts)")
    phrases = list(dict.fromkeys(texts("candidates", () if candidates is None else candidates)))
    if local_steps is None:
        local_steps = 8 if method == "cma" else 1
    task = TuningTask(
        method=method,
        template=template,
        labels=texts("labels", labels),
        candidates=phrases,
        prompt_length=prompt_length,
        samples=samples,
        batch_size=batch_size,
        local_steps=local_steps,
        learning_rate=0.2 / max(len(phrases), 1) if learning_rate is None else learning_rate,
        temperature=temperature,
        dimension=dimension,
        seed=seed,
    )
    held_out = None if validation is None else _read_validation(task, validation)
    parties = read_clients(clients, lambda rows: TuningClient(task, rows))
    private = [active, None if held_out is None else held_out.content()]
    run = Runner("fedone", asdict(task), private, parties, model, server_model, budget, checkpoint)
    if held_out:
        run.model._require_method("score")  # Before any client has paid.
    server = _TuningServer(task, run, active, held_out)
    history = run.repeat(server.play, rounds, progress)
    return Tuned(*server.best, history, run.usage, len(history) < rounds, task)
