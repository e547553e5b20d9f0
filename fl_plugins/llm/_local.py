"""A transformers model on this machine."""

import hashlib
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import ArrayLike
from torch.nn.utils.rnn import pad_sequence

from fedrw import InputError
from fl_plugins.llm._layout import Layout, Reading, Tokens
from fl_plugins.llm._meter import Floats, Usage
from fl_plugins.llm._prompt import texts
from psi._base import StrPath, require_choice, require_count

_KINDS = "LocalModel takes a causal, masked or sequence-to-sequence language model"


def default_device() -> str:
    return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def _load(name: StrPath, dtype: Any) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not the name or the folder of a model") from error
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    masked = masked and not getattr(config, "is_decoder", False)
    auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        if type(config) not in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
            raise InputError(_KINDS)
        auto = transformers.AutoModelForSeq2SeqLM
    model, loading = auto.from_pretrained(name, dtype=dtype, output_loading_info=True)
    if loading["missing_keys"]:
        raise InputError(f"{name} has no trained head that predicts tokens; choose another model")
    return model


class LocalModel:
    """A causal, masked or sequence-to-sequence language model on this machine.

    It needs the `huggingface` extra.

    Args:
        model: The name or the folder of a transformers model, or a model that is already loaded.
        tokenizer: A tokenizer, or its name or folder. The default is the model's own.
        chat: Whether to put each prompt into the model's chat template.
        device: The torch device to run on. By default a loaded model stays where it is, and any
            other goes to the GPU if there is one.
        dtype: A torch dtype, or `"float32"`, `"bfloat16"`, `"float16"` or `"float64"`. By default
            a loaded model keeps its own, and any other gets float32.
        batch_size: The number of sequences in one pass through the model.
        max_length: The most tokens in a sequence, if that is less than the model's own limit. A
            prompt that is too long loses text from its middle.
        max_new_tokens: The most tokens in a reply from `generate`. A reply also never takes more
            than half of a sequence.

    Attributes:
        name: The name by which a checkpoint knows this model. It covers a sample of the weights,
            and the settings that shape a reply.
        usage: What has been asked of the model so far.

    Raises:
        fedrw.InputError: An option is invalid, the model cannot be found or is not a language
            model of those kinds, or `chat` is set for one that has no chat template.

    Examples:
        >>> model = LocalModel("distilbert/distilgpt2")
        >>> scores = model.score(["The president of the United"], ["States", "Arab Emirates"])
        >>> scores.shape, int(scores.argmax())
        ((1, 2), 0)
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        chat: bool = False,
        device: str | None = None,
        dtype: Any = None,
        batch_size: int = 16,
        max_length: int | None = None,
        max_new_tokens: int = 256,
    ) -> None:
        require_count("batch_size", batch_size)
        require_count("max_new_tokens", max_new_tokens)
        if isinstance(dtype, str):
            require_choice("dtype", dtype, ("float32", "bfloat16", "float16", "float64"))
            dtype = getattr(torch, dtype)
        try:
            torch.empty(0, device=device)
        except (AssertionError, ImportError, RuntimeError, TypeError):  # As torch reports each.
            raise InputError(f"device={device!r} is not available here; try 'cpu'") from None
        if isinstance(model, str | os.PathLike):
            model = _load(model, dtype or torch.float32)
            device = device or default_device()
        elif not isinstance(model, torch.nn.Module):
            raise InputError("LocalModel takes a name, a folder or a model; of a pipeline, .model")
        elif dtype:
            model = model.to(dtype)
        reads_text = not model.config.is_encoder_decoder or model.main_input_name == "input_ids"
        if not reads_text or model.get_output_embeddings() is None:
            raise InputError(_KINDS)
        if tokenizer is None or isinstance(tokenizer, str | os.PathLike):
            tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer or model.name_or_path)
        self._model = (model.to(device) if device else model).eval()
        self._tokenizer = tokenizer
        self._masked, self._chat = not model.can_generate(), chat
        self._layout = Layout(tokenizer, model.config, self._masked, chat, max_length)
        self._batch_size, self._max_new_tokens = batch_size, max_new_tokens
        self._lock = threading.Lock()
        # A sample of the weights tells a checkpoint when a folder has been trained further.
        sample = [p.flatten()[-16:].tolist() for p in model.parameters()]
        settings = repr((sample, chat, max_length, max_new_tokens)).encode()
        self.name = hashlib.sha256(settings).hexdigest()[:16]
        self.usage = Usage()

    @property
    def embedding_size(self) -> int:
        """The length of a token's embedding, and so of each row of a soft prompt."""
        return int(self._model.get_input_embeddings().weight.shape[1])

    @property
    @torch.inference_mode()
    def embedding_std(self) -> float:
        """The standard deviation of the entries of all tokens' embeddings."""
        table = self._model.get_input_embeddings()
        every_token = torch.arange(len(table.weight), device=self._model.device)
        return float(table(every_token).float().std())

    def score(
        self,
        prompts: Sequence[str],
        choices: Sequence[str],
        *,
        soft_prompt: ArrayLike | None = None,
    ) -> Floats:
        """Score each choice as the continuation of each prompt.

        A score is the sum of the log-probabilities of a choice's tokens, so it favours short
        choices. A masked model gets one mask for each token.

        Args:
            prompts: The texts, each of which ends where the answer goes.
            choices: The possible answers.
            soft_prompt: Embeddings to put in front of every prompt, of shape
                (tokens, embedding_size).

        Returns:
            Log-probabilities, of shape (prompts, choices).

        Raises:
            fedrw.InputError: An argument has the wrong type or shape, the tokenizer does not know
                a choice or cannot tell two apart, or a prompt is empty or cannot be made to fit.
        """
        prompts, choices = texts("prompts", prompts), texts("choices", choices, least=1)
        soft = np.zeros((0, self.embedding_size)) if soft_prompt is None else np.array(soft_prompt)
        if soft.ndim != 2 or soft.shape[1] != self.embedding_size:
            raise InputError(f"soft_prompt must have the shape (tokens, {self.embedding_size})")
        readers: dict[Reading, list[tuple[int, int, Tokens]]] = {}
        for row, prompt in enumerate(prompts):
            questions = self._layout.questions(prompt, choices, len(soft))
            for column, (question, label) in enumerate(questions):
                readers.setdefault(question, []).append((row, column, label))
        scores = np.empty((len(prompts), len(choices)))
        with self._lock, torch.inference_mode():
            for batch in self._batches(sorted(readers, key=lambda q: len(q.source or q.tokens))):
                for question, found in zip(batch, self._predict(batch, soft), strict=True):
                    for row, column, label in readers[question]:
                        scores[row, column] = found[range(len(label)), label].sum().item()
            self.usage += Usage(queries=len(prompts))
        return scores

    def _batches(self, things: Sequence[Any]) -> Iterator[Sequence[Any]]:
        for start in range(0, len(things), self._batch_size):
            yield things[start : start + self._batch_size]

    def _padded(self, rows: Sequence[Tokens], side: str) -> tuple[torch.Tensor, torch.Tensor]:
        tensors = [torch.tensor(row, device=self._model.device) for row in rows]
        ids = pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side=side)
        self.usage += Usage(requests=1, prompt_tokens=sum(map(len, rows)))
        return ids.masked_fill(ids < 0, self._layout.padding), (ids >= 0).long()

    def _inputs(self, rows: Sequence[Tokens], soft: Floats) -> dict[str, Any]:
        ids, mask = self._padded(rows, "right")
        if not len(soft):
            return {"input_ids": ids, "attention_mask": mask}
        vectors = self._model.get_input_embeddings()(ids)
        start = len(self._layout.opening)
        vectors[:, start : start + len(soft)] = torch.from_numpy(soft).to(vectors)
        return {"inputs_embeds": vectors, "attention_mask": mask}

    def _decoder_inputs(self, batch: Sequence[Reading], soft: Floats) -> dict[str, Any]:
        """The encoder reads each prompt once, however many choices follow it."""
        sources = list(dict.fromkeys(reading.source for reading in batch))
        inputs, of = self._inputs(sources, soft), [sources.index(r.source) for r in batch]
        tensors = [torch.tensor(reading.tokens, device=self._model.device) for reading in batch]
        return {
            "encoder_outputs": (self._model.get_encoder()(**inputs).last_hidden_state[of],),
            "attention_mask": inputs["attention_mask"][of],
            "decoder_input_ids": pad_sequence(tensors, batch_first=True),
        }

    def _predict(self, batch: Sequence[Reading], soft: Floats) -> Sequence[torch.Tensor]:
        if self._layout.encoded:
            inputs = self._decoder_inputs(batch, soft)
        else:
            inputs = self._inputs([reading.tokens for reading in batch], soft)
        rows = [row for row, reading in enumerate(batch) for _ in reading.places]
        columns = [place for reading in batch for place in reading.places]
        narrowed = []

        def narrow(_: Any, arguments: tuple[torch.Tensor]) -> torch.Tensor:
            # Logits at every position would cost as much as the rest of a small model.
            narrowed.append(True)
            return arguments[0][None, rows, columns]

        with self._model.get_output_embeddings().register_forward_pre_hook(narrow):
            more = {} if self._masked else {"use_cache": False}
            logits = self._model(**inputs, **more).logits
        logits = logits[0] if narrowed else logits[rows, columns]
        logprobs = logits.float().log_softmax(-1).cpu()
        return list(logprobs.split([len(reading.places) for reading in batch]))

    def generate(self, prompts: Sequence[str]) -> list[str]:
        """Continue each prompt by greedy decoding.

        Args:
            prompts: The texts to continue.

        Returns:
            A reply to each prompt. Without `chat`, a reply ends at its first blank line.

        Raises:
            fedrw.InputError: The model is a masked one, `prompts` is not a list of texts, or a
                prompt is empty or cannot be made to fit.
        """
        if self._masked:
            raise InputError("a masked model cannot generate text; give choices to score")
        most = min(self._max_new_tokens, self._layout.limit // 2)
        rows = [self._layout.start(prompt, most) for prompt in texts("prompts", prompts)]
        with self._lock, torch.inference_mode():
            self.usage += Usage(queries=len(rows))
            return [reply for batch in self._batches(rows) for reply in self._continue(batch, most)]

    def _continue(self, rows: Sequence[Tokens], most: int) -> list[str]:
        ids, mask = self._padded(rows, "right" if self._layout.encoded else "left")
        given = 1 if self._layout.encoded else ids.shape[1]  # A decoder starts from one token.

        def replies(grown: torch.Tensor) -> list[str]:
            new = self._tokenizer.batch_decode(grown[:, given:], skip_special_tokens=True)
            return [text.lstrip() for text in new]

        def at_blank_line(grown: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor(["\n\n" in text for text in replies(grown)], device=grown.device)

        grown = self._model.generate(
            input_ids=ids,
            attention_mask=mask,
            do_sample=False,
            num_beams=1,  # The model's own defaults may say otherwise.
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            min_length=0,
            max_new_tokens=most,
            pad_token_id=self._layout.padding,
            stopping_criteria=[] if self._chat else [at_blank_line],
        )
        written = itertools.chain.from_iterable(grown[:, given:].tolist())
        self.usage += Usage(completion_tokens=sum(t != self._layout.padding for t in written))
        return [(text if self._chat else text.split("\n\n")[0]).strip() for text in replies(grown)]
