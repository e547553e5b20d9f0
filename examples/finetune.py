"""Count duplicates privately, fine-tune on one party's weighted rows, and report perplexity.

    pip install ".[huggingface]"
    python examples/finetune.py [--model NAME] [FILE.jsonl ...]

The first file is the party that trains. Each has a `text` on every line.
"""

import argparse
import math
import tempfile
from pathlib import Path

import datasets
import torch
import transformers

import fedrw
from fl_plugins.huggingface import add_weights, client_weight, reweight

DATA = Path(__file__).parent / "data"


def read(path: Path) -> datasets.Dataset:
    return datasets.Dataset.from_json(str(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, default=sorted(DATA.glob("?.jsonl")))
    parser.add_argument("--held-out", type=Path, default=DATA / "held_out.jsonl")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--epochs", type=float, default=3)
    options = parser.parse_args()

    parties = [read(path) for path in options.files]
    counts = fedrw.simulate([party["text"] for party in parties])[0]
    ours = add_weights(parties[0], counts, drop_zero=True)
    print(f"{(counts.total > 1).sum()} of our {len(counts)} rows have copies")

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.eos_token

    def tokenize(row: dict[str, str]) -> dict[str, list[int]]:
        ids = tokenizer(
            row["text"] + tokenizer.eos_token, truncation=True, max_length=256
        ).input_ids
        # The first label is never scored; saying so keeps it out of the count of tokens too.
        return {"input_ids": ids, "labels": [-100, *ids[1:]]}

    with tempfile.TemporaryDirectory() as folder:
        trainer = transformers.Trainer(
            transformers.AutoModelForCausalLM.from_pretrained(options.model),
            transformers.TrainingArguments(
                folder,
                num_train_epochs=options.epochs,
                per_device_train_batch_size=4,
                save_strategy="no",
                dataloader_pin_memory=torch.cuda.is_available(),
            ),
            data_collator=transformers.DataCollatorForSeq2Seq(tokenizer),
            train_dataset=ours.map(tokenize),
        )
        reweight(trainer)
        held_out = read(options.held_out).map(tokenize)
        before = perplexity(trainer, held_out)
        trainer.train()
        after = perplexity(trainer, held_out)
    print(f"Held-out perplexity: {before:.1f} before, {after:.1f} after")
    print(f"This client's weight in FedAvg: {client_weight(trainer):.1f}")


@torch.no_grad()
def perplexity(trainer: transformers.Trainer, rows: datasets.Dataset) -> float:
    """Over all scored tokens, unweighted and with no padding."""
    model, loss, tokens = trainer.model.eval(), 0.0, 0
    for row in rows:
        if scored := len(row["input_ids"]) - 1:
            ids = torch.tensor([row["input_ids"]], device=model.device)
            loss, tokens = loss + scored * model(ids, labels=ids).loss.item(), tokens + scored
    return math.exp(loss / tokens)


if __name__ == "__main__":
    main()
