"""What `reweight` adds to a step's time and peak memory: python -m bench.trainers [--help]"""

import argparse
import ctypes
import gc
import os
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import datasets
import torch
import transformers
import trl
from tokenizers import Tokenizer, models

from bench.measure import report, reset_peak, resident
from fl_plugins.huggingface import reweight

GPU = torch.cuda.is_available()
_M_MMAP_THRESHOLD = -3


class Baton(transformers.TrainerCallback):
    """Makes two trainers, each in a thread, take their steps in turns, and times each turn."""

    def __init__(self, ours: threading.Semaphore, theirs: threading.Semaphore) -> None:
        self._ours, self._theirs = ours, theirs
        self.seconds: list[float] = []

    def train(self, trainer: Any) -> None:
        trainer.add_callback(self)
        self._take()
        try:
            trainer.train()
        finally:
            self._theirs.release()

    def _take(self) -> None:
        self._ours.acquire()
        self._start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if GPU:
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self._start)
        self._theirs.release()
        self._take()


def make_trainer(kind: str, folder: str, options: argparse.Namespace) -> Any:
    """A model of distilgpt2's shape. Its weights do not matter, so nothing is downloaded."""
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    ids = torch.randint(1, 50_000, (options.batch * options.steps, options.length)).tolist()
    weights = (torch.rand(len(ids)) + 0.5).tolist()
    data = datasets.Dataset.from_dict({"input_ids": ids, "labels": ids, "sample_weight": weights})
    common = {
        "per_device_train_batch_size": options.batch,
        "num_train_epochs": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "bf16": GPU,
        "dataloader_pin_memory": GPU,
    }
    if kind == "Trainer":
        arguments = transformers.TrainingArguments(folder, **common)
        return transformers.Trainer(model, arguments, train_dataset=data)
    core = Tokenizer(models.WordLevel({"<end>": 0}, "<end>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    config = trl.SFTConfig(folder, **common)
    return trl.SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer)


def prepared(kind: str, weighted: bool, folder: str, options: argparse.Namespace) -> Any:
    trainer = make_trainer(kind, folder, options)
    trainer.remove_callback(transformers.PrinterCallback)
    return reweight(trainer) if weighted else trainer


def race(kind: str, order: tuple[bool, bool], folder: str, options: argparse.Namespace) -> float:
    """The median of the weighted trainer's steps over the stock one's beside them."""
    turns = threading.Semaphore(1), threading.Semaphore(0)
    batons = Baton(*turns), Baton(*turns[::-1])
    trainers = [prepared(kind, weighted, folder, options) for weighted in order]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Baton.train, batons, trainers))
    stock, ours = (batons[order.index(weighted)].seconds[1:] for weighted in (False, True))
    return statistics.median(b / a for a, b in zip(stock, ours, strict=True))


def step_time(kind: str, folder: str, options: argparse.Namespace) -> None:
    # In both orders, since one thread's memory may lie better than the other's.
    ratios = [race(kind, order, folder, options) for order in ((False, True), (True, False))]
    detail = " and ".join(f"{ratio:.3f}" for ratio in ratios)
    report(
        f"{kind}: a step's time over the stock one",
        statistics.geometric_mean(ratios),
        "<= 1.03",
        detail,
    )


def peak_memory(kind: str, folder: str, options: argparse.Namespace) -> None:
    peaks = []
    for weighted in False, True:
        trainer = prepared(kind, weighted, folder, options)
        trainer.args.max_steps = 3
        gc.collect()
        torch.cuda.reset_peak_memory_stats() if GPU else reset_peak()
        trainer.train()
        peaks.append(torch.cuda.max_memory_allocated() if GPU else resident("VmHWM"))
    detail = f"{peaks[0] / 2**20:,.0f} MiB stock"
    report(f"{kind}: peak memory over the stock one", peaks[1] / peaks[0], "<= 1.05", detail)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, cpu, gpu in ("batch", 4, 16), ("length", 64, 512), ("steps", 16, 100):
        parser.add_argument(f"--{name}", type=int, default=gpu if GPU else cpu)
    options, kinds = parser.parse_args(), ("Trainer", "SFTTrainer")
    datasets.disable_progress_bars()
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        for kind in kinds:
            step_time(kind, folder, options)
        if not GPU:  # From here freed tensors go back to the system, so the peak is of live ones.
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**17)
        for kind in kinds:
            peak_memory(kind, folder, options)


if __name__ == "__main__":
    main()
