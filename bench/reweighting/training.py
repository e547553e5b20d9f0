"""One run: a private count, FedAvg with the weights, and the measures of the model."""

import argparse
import gc
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import datasets
import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import fedrw
from bench.reweighting.data import SECRETS, Canary, Corpus
from fl_plugins.huggingface import add_weights, client_weight, reweight

# Each arm's scheme. All but `hard` take the same number of steps at equal epochs.
ARMS = {
    "none": np.ones_like,
    "hard": "hard",
    "hard, equal steps": "hard",
    "log": "log",
    "inverse": "inverse",
}


class Lab:
    def __init__(self, flags: argparse.Namespace) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._flags, self._corpus = flags, Corpus(flags)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
        self._device = torch.accelerator.current_accelerator(check_available=True) or "cpu"

    def _tokens(self, text: str, *, padded: bool = False) -> list[int]:
        """Between two marks, so that every token of the text is scored."""
        tokenizer, most = self._tokenizer, self._flags.pad_to or self._flags.max_length
        end = tokenizer.eos_token_id
        start = end if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        ids = [start, *tokenizer(text, add_special_tokens=False).input_ids, end][:most]
        return ids + [end] * (most - len(ids)) * padded

    def _weighted(self, clients: list[list[str]], arm: str) -> list[datasets.Dataset]:
        flags, scheme = self._flags, ARMS[arm]
        match = {"match": flags.match, "threshold": flags.threshold}
        if scheme == "hard" and flags.match == "near":
            match = {"match": "normalized"}  # The nearest that it can do.

        def table(texts: list[str]) -> datasets.Dataset:
            ids = [self._tokens(text, padded=bool(flags.pad_to)) for text in texts]
            return datasets.Dataset.from_dict({"text": texts, "input_ids": ids})

        return [
            add_weights(table(texts), counts, scheme=scheme, drop_zero=True)
            for texts, counts in zip(clients, fedrw.simulate(clients, **match), strict=True)
            if counts.weights(scheme).any()
        ]

    def _train(
        self, model: Any, rows: datasets.Dataset, steps: int, rate: float, seed: int
    ) -> float:
        with tempfile.TemporaryDirectory() as folder:
            arguments = transformers.TrainingArguments(
                folder,
                max_steps=steps,
                per_device_train_batch_size=self._flags.batch_size,
                learning_rate=rate,
                lr_scheduler_type="constant",
                bf16=self._flags.dtype == "bfloat16",
                use_cpu=self._device == "cpu",
                seed=seed,
                save_strategy="no",
                report_to=[],
                disable_tqdm=True,
                dataloader_pin_memory=False,
            )
            collator = transformers.DataCollatorWithFlattening()  # No time goes on padding.
            trainer = reweight(transformers.Trainer(model, arguments, collator, train_dataset=rows))
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
        return client_weight(trainer)

    def _model(self) -> Any:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            self._flags.model, dtype="float32"
        )
        model.config.use_cache = False  # With a cache, flattened rows would see each other.
        return model.to(self._device)

    def untrained(self) -> float:
        return self._perplexity(self._model(), self._corpus.test)

    def run(self, arm: str, seed: int, rate: float) -> dict[str, Any]:
        flags, start, (texts, canaries) = self._flags, time.monotonic(), self._corpus.deal(seed)
        clients = self._weighted(texts, arm)
        rows = sum(map(len, texts if arm == "hard, equal steps" else clients))
        # FedAvg's weights assume that all clients take as many steps: an average client's epoch.
        epoch = max(rows / len(clients) / flags.batch_size, 1)
        model = self._model()
        parameters = [parameter.data for parameter in model.parameters()]
        shared = [parameter.clone() for parameter in parameters]
        for number in range(flags.rounds):
            steps = round((number + 1) * epoch) - round(number * epoch)
            sums, weights = list(map(torch.zeros_like, shared)), 0.0
            for client, own in enumerate(clients):
                weight = self._train(model, own, steps, rate, (seed * 1000 + number) * 100 + client)
                for total, trained, before in zip(sums, parameters, shared, strict=True):
                    total.add_(trained, alpha=weight)
                    trained.copy_(before)
                weights += weight
                gc.collect()  # A trainer is a cycle, and holds its optimizer's state.
            shared = [total.div_(weights) for total in sums]
            for parameter, average in zip(parameters, shared, strict=True):
                parameter.copy_(average)
        return {
            "rows": sum(map(len, clients)),
            "steps": round(flags.rounds * epoch),
            **self._measure(model.eval(), canaries),
            "seconds": round(time.monotonic() - start),
        }

    def _measure(self, model: Any, canaries: list[Canary]) -> dict[str, Any]:
        corpus, padded = self._corpus, bool(self._flags.pad_to)
        return {
            "validation": self._perplexity(model, corpus.validation),
            "test": self._perplexity(model, corpus.test),
            "padded": self._perplexity(model, corpus.test, padded=True) if padded else None,
            "exposure": [[canary.copies, self._exposure(model, canary)] for canary in canaries],
        }

    @torch.inference_mode()
    def _predictions(self, model: Any, rows: Sequence[Sequence[int]]) -> Iterator[torch.Tensor]:
        """For each row, the log-probabilities of the token after each of its own."""
        for start in range(0, len(rows), self._flags.batch_size):
            batch = rows[start : start + self._flags.batch_size]
            ids = pad_sequence(list(map(torch.tensor, batch)), batch_first=True).to(model.device)
            with torch.autocast(model.device.type, torch.bfloat16, self._flags.dtype == "bfloat16"):
                logits = model(ids, use_cache=False).logits  # Padding comes last, so none sees it.
            yield from (
                found[: len(row)].float().log_softmax(-1)
                for row, found in zip(batch, logits, strict=True)
            )

    def _perplexity(self, model: Any, texts: list[str], *, padded: bool = False) -> float:
        rows = sorted((self._tokens(text, padded=padded) for text in texts), key=len)
        pairs = zip(rows, self._predictions(model, rows), strict=True)
        total = sum(found[range(len(row) - 1), row[1:]].sum().item() for row, found in pairs)
        return math.exp(-total / sum(len(row) - 1 for row in rows))

    def _exposure(self, model: Any, canary: Canary) -> float:
        """Bits by which the model narrows a guess at the secret, from its rank among all."""
        rows = [tuple(self._tokens(f"{canary.opening} {secret}")[:-1]) for secret in SECRETS]
        ends, score = defaultdict(list), {}  # One pass over a stem serves all of its endings.
        for row in rows:
            ends[row[:-1]].append(row[-1])
        for stem, found in zip(ends, self._predictions(model, list(ends)), strict=True):
            so_far = found[range(len(stem) - 1), stem[1:]].sum()
            score |= zip(
                ((*stem, end) for end in ends[stem]),
                (so_far + found[-1, ends[stem]]).tolist(),
                strict=True,
            )
        scores = np.array([score[row] for row in rows])
        return math.log2(len(SECRETS) / (scores >= scores[SECRETS.index(canary.secret)]).sum())
