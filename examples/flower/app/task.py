"""The model, its weighted fine-tuning and its perplexity."""

import math
import tempfile
from typing import Any

import datasets
import torch
import transformers
from flwr.app import ArrayRecord

import fedrw
from fl_plugins.huggingface import add_weights, client_weight, reweight


def load_model(name: str, arrays: ArrayRecord | None = None) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    for key, values in (arrays.to_torch_state_dict() if arrays else {}).items():
        model.get_parameter(key).data.copy_(values)
    return model


def parameters(model: Any) -> dict[str, torch.Tensor]:
    """Tied weights appear once, unlike in `state_dict`."""
    return {key: values.detach().cpu() for key, values in model.named_parameters()}


def _token_ids(tokenizer: Any, text: str) -> list[int]:
    return tokenizer(text + tokenizer.eos_token, truncation=True, max_length=256).input_ids


def fine_tune(
    model: Any, name: str, texts: list[str], counts: fedrw.Counts, steps: int, seed: int
) -> float:
    """Returns the client's weight in FedAvg, which assumes that all take as many steps."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    rows = add_weights(datasets.Dataset.from_dict({"text": texts}), counts, drop_zero=True)
    rows = rows.map(
        lambda row: dict.fromkeys(["input_ids", "labels"], _token_ids(tokenizer, row["text"]))
    )
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, max_steps=steps, per_device_train_batch_size=4, save_strategy="no", seed=seed
        )
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
        trainer = reweight(transformers.Trainer(model, arguments, collator, train_dataset=rows))
        trainer.train()
    return client_weight(trainer)


@torch.no_grad()
def perplexity(model: Any, name: str, texts: list[str]) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = [torch.tensor([_token_ids(tokenizer, text)]) for text in texts if text]
    loss = sum((row.numel() - 1) * model(row, labels=row).loss.item() for row in rows)
    return math.exp(loss / sum(row.numel() - 1 for row in rows))
