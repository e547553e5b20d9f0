"""Tune a prompt with FedOne, in one process.

pip install ".[huggingface,cma]"
python examples/tune_prompt.py [--model NAME] [--method gumbel|bdpl|cma] [--checkpoint FILE]
"""

import argparse

import reviews

from fl_plugins import fedone, llm

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--model", default="FacebookAI/roberta-base")
parser.add_argument("--method", default="gumbel")
parser.add_argument("--rounds", type=int, default=10)
parser.add_argument("--checkpoint")
options = parser.parse_args()

tuned = fedone.tune(
    reviews.weighted_clients(),
    llm.LocalModel(options.model),
    template="{prompt} {text} It was {label}.",
    labels=reviews.LABELS,
    candidates=["Review:", "A patient wrote:", "Honestly,", "Overall,", "Today", "My visit."],
    prompt_length=2,
    samples=6,
    rounds=options.rounds,
    method=options.method,
    validation=reviews.read("held_out"),
    checkpoint=options.checkpoint,
    progress=lambda played: print(f"Round {played.number}: loss {played.validation_loss:.3f}"),
)
print(f"Best prompt: {tuned.prompt or 'a soft one'}\n{tuned.usage}")
