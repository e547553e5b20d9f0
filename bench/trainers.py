"""What `reweight` adds to a step's time and peak memory: python -m bench.trainers [--help]"""

import argparse
import ctypes
import gc
import os
import statistics
import tempfile
import time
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


class Clock(transformers.TrainerCallback):
    """The time from one step's end to the next, loading of data included."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if GPU:
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())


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


def one_run(kind: str, weighted: bool, options: argparse.Namespace) -> tuple[list[float], int]:
    """The seconds of each step after the first, and the peak bytes."""
    gc.collect()
    with tempfile.TemporaryDirectory() as folder:
        trainer, clock = make_trainer(kind, folder, options), Clock()
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(clock)
        torch.cuda.reset_peak_memory_stats() if GPU else reset_peak()
        (reweight(trainer) if weighted else trainer).train()
    peak = torch.cuda.max_memory_allocated() if GPU else resident("VmHWM")
    return [b - a for a, b in zip(clock.ends, clock.ends[1:], strict=False)], peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, cpu, gpu in ("batch", 4, 16), ("length", 64, 512), ("steps", 4, 30), ("turns", 6, 6):
        parser.add_argument(f"--{name}", type=int, default=gpu if GPU else cpu)
    options = parser.parse_args()
    datasets.disable_progress_bars()
    transformers.logging.set_verbosity_error()
    if not GPU:  # Freed tensors go back to the system, so that the peak is the live memory's.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**17)
    for kind in "Trainer", "SFTTrainer":
        seconds: dict[bool, list[float]] = {False: [], True: []}
        peaks: dict[bool, list[int]] = {False: [], True: []}
        for turn in range(2 * options.turns):
            weighted = turn % 4 in (1, 2)
            steps, peak = one_run(kind, weighted, options)
            seconds[weighted] += steps
            peaks[weighted].append(peak)
        for what, seen, target in ("time", seconds, "<= 1.03"), ("peak memory", peaks, "<= 1.05"):
            stock, ours = statistics.median(seen[False]), statistics.median(seen[True])
            report(
                f"{kind}: a step's {what} over the stock one",
                ours / stock,
                target,
                f"{stock:.4g} stock",
            )


if __name__ == "__main__":
    main()
