"""One run: a private count, and FedAvg with the weights."""

import argparse
import functools
import gc
import tempfile
from typing import Any

import datasets
import numpy as np
import torch
import transformers

import fedrw
from bench.reweighting.data import SECRETS, Canary, Corpus
from bench.reweighting.model import Subject
from bench.stored import Result
from fl_plugins.huggingface import add_token_weights, add_weights, client_weight, reweight

# Each arm's scheme, and how it is applied.
ARMS = {
    "none": (np.ones_like, "loss"),
    "hard": ("hard", "loss"),
    "log": ("log", "loss"),
    "inverse": ("inverse", "loss"),
    "log, sampled": ("log", "sampling"),
    "inverse, sampled": ("inverse", "sampling"),
}


class Lab:
    def __init__(self, flags: argparse.Namespace) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.set_flush_denormal(True)
        self.flags, self.corpus = flags, Corpus(flags)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
        self.device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        model = transformers.AutoModelForCausalLM.from_pretrained(flags.model, dtype="float32")
        model.config.use_cache = False  # With a cache, flattened rows would see each other.
        self.model = model.to(self.device)
        gc.freeze()  # Every trainer collects garbage, and would go through all that is imported.

    def run(self, arm: str, seed: int, rate: float) -> Result:
        """The measures when a round lasts the arm's own epoch, that of `hard`, and that of "none".

        Every arm has as many rounds, since one more averaging would itself lower the perplexity.
        """
        texts, canaries = self.corpus.deal(seed)
        fresh = functools.partial(_Run, self, seed=seed, rate=rate, texts=texts, canaries=canaries)
        after = functools.cache(lambda steps: fresh(arm).measure_after(steps))
        lengths = {"epochs": arm, "short": "hard", "long": "none"}
        return {name: after(fresh(of).epoch) for name, of in lengths.items()}


class _Run:
    def __init__(
        self,
        lab: Lab,
        arm: str,
        seed: int,
        rate: float,
        texts: list[list[str]],
        canaries: list[Canary],
    ) -> None:
        self._lab, self._seed, self._rate, self._canaries = lab, seed, rate, canaries
        scheme, self._by = ARMS[arm]
        known = [text for own in texts for text in own] + lab.corpus.test + lab.corpus.validation
        known += [f"{c.opening} {c.secret}" for c in canaries]
        known += [f" {secret}" for secret in SECRETS if canaries]
        self._subject = Subject(lab.flags, lab.model, lab.tokenizer, known)
        settings = {name: getattr(lab.flags, name) for name in ("match", "threshold", "unit")}
        self._clients = [
            self._weighted(own, counts, scheme)
            for own, counts in zip(texts, fedrw.simulate(texts, **settings), strict=True)
            if counts.weights(scheme).any()
        ]
        drawn = [np.mean(w) for own in self._clients for w in own["sample_weight"]]
        rows = sum(drawn) if self._by == "sampling" else len(drawn)
        # FedAvg's weights assume that all clients take as many steps: an average one's epoch.
        self.epoch = max(round(rows / len(self._clients) / lab.flags.batch_size), 1)
        self._tokens, self._weights = 0, {}

    def _weighted(self, texts: list[str], counts: fedrw.Counts, scheme: Any) -> datasets.Dataset:
        rows = datasets.Dataset.from_dict({"text": texts})
        rows = add_weights(rows, counts, scheme=scheme, drop_zero=True)
        ids, weights = self._subject.tokens(list(rows["text"])), list(rows["sample_weight"])
        if counts.spans is not None:
            by_token = add_token_weights(rows, self._lab.tokenizer, append_eos=True)
            pairs = zip(ids, by_token["sample_weight"], strict=True)
            # The opening mark follows the first token, unless the tokenizer has added one.
            weights = [(own[:1] * (len(row) - len(own)) + own)[: len(row)] for row, own in pairs]
        return datasets.Dataset.from_dict({"input_ids": ids, "sample_weight": weights})

    def _load(self, values: list[torch.Tensor]) -> None:
        for parameter, value in zip(self._subject.model.parameters(), values, strict=True):
            parameter.data.copy_(value)

    def _play(self, number: int, steps: int) -> None:
        """One round of FedAvg."""
        shared = [parameter.data.clone() for parameter in self._subject.model.parameters()]
        sums = list(map(torch.zeros_like, shared))
        for client in range(len(self._clients)):
            self._load(shared)
            self._train(client, steps, (self._seed * 1000 + number) * 100 + client)
            for total, trained in zip(sums, self._subject.model.parameters(), strict=True):
                total.add_(trained.data, alpha=self._weights[client])
        self._load([total / sum(self._weights.values()) for total in sums])
        gc.collect()  # A trainer is a cycle, and holds its optimizer's state.

    def _train(self, client: int, steps: int, seed: int) -> None:
        flags = self._lab.flags
        with tempfile.TemporaryDirectory() as folder:
            arguments = transformers.TrainingArguments(
                folder,
                max_steps=steps,
                per_device_train_batch_size=flags.batch_size,
                learning_rate=self._rate,
                lr_scheduler_type="constant",
                optim=flags.optimizer,
                bf16=flags.dtype == "bfloat16",
                use_cpu=self._lab.device == "cpu",
                seed=seed,
                save_strategy="no",
                report_to=[],
                disable_tqdm=True,
                dataloader_pin_memory=False,
                include_num_input_tokens_seen="all",
            )
            collator = transformers.DataCollatorWithFlattening()  # No time goes on padding.
            model, rows = self._subject.model, self._clients[client]
            trainer = transformers.Trainer(model, arguments, collator, train_dataset=rows)
            reweight(trainer, by=self._by).remove_callback(transformers.PrinterCallback)
            trainer.train()
        self._tokens += trainer.state.num_input_tokens_seen
        if client not in self._weights:
            self._weights[client] = client_weight(trainer)

    def measure_after(self, steps: int) -> Result:
        """Train, with this many steps in each round."""
        for number in range(self._lab.flags.rounds):
            self._play(number, steps)
        subject, corpus = self._subject, self._lab.corpus
        return {
            "tokens": self._tokens,
            "validation": subject.perplexity(corpus.validation),
            "test": subject.perplexity(corpus.test),
            "canaries": [
                [
                    c.copies,
                    round(subject.exposure(c), 2),
                    int(subject.extracted(c)),
                    subject.moved(c),
                ]
                for c in self._canaries
            ],
        }
