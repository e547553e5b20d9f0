"""Models that need no torch, for the query-only methods."""

import zlib

import numpy as np

from fl_plugins import fedicl, fedone

LABELS = ["bad", "good"]
TASK = {"template": "{prompt} | {text} It was", "labels": LABELS, "candidates": list("uvwxyz")}


class Hashing:
    """Arbitrary but fixed scores. It keeps what it is asked, and can fail after so many prompts."""

    embedding_size, embedding_std = 3, 1.0

    def __init__(self, lasts=np.inf):
        self.asked, self._lasts = [], lasts

    def _note(self, prompts):
        if len(self.asked) >= self._lasts:
            raise ConnectionError(prompts[0])
        self.asked += prompts

    def score(self, prompts, choices, soft_prompt=None):
        self._note(prompts)
        scores = [
            [-zlib.crc32(f"{c}{p}".encode(errors="replace")) % 1009 / 300 - 4 for c in choices]
            for p in prompts
        ]
        tilt = 0 if soft_prompt is None else np.tanh(soft_prompt.sum()) * np.arange(len(choices))
        return np.array(scores) - tilt

    def generate(self, prompts):
        self._note(prompts)
        return [f"reply {zlib.crc32(prompt.encode(errors='replace')) % 7}" for prompt in prompts]


def letters(texts):
    return [[text.count(c) for c in "abcdefghijklmnopqrstuvwxyz0123456789"] for text in texts]


def labelled(texts, weights=None):
    rows = [{"text": text, "label": LABELS[zlib.crc32(text.encode()) % 2]} for text in texts]
    if weights is None:
        return rows
    return [row | {"sample_weight": w} for row, w in zip(rows, weights, strict=True)]


def clients(count=3, rows=6):
    return [labelled([f"secret {n}{c}" for c in "abcdefghijkl"[:rows]]) for n in range(count)]


def both_methods(parties, model, **options):
    tuned = fedone.tune(parties, model, **TASK, prompt_length=3, samples=4, active=2, **options)
    found = fedicl.answer(
        ["a b", "n o", "u 1"],
        parties,
        model,
        choices=LABELS,
        neighbours=2,
        embed=letters,
        **options,
    )
    losses = [played.loss for played in tuned.history]
    return [tuned.prompt, losses, tuned.usage.queries, found.answers, found.usage.queries]
