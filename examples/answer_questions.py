"""Answer questions with Fed-ICL, in one process.

pip install ".[huggingface]"
python examples/answer_questions.py [--model NAME] [--checkpoint FILE]
"""

import argparse

import reviews

from fl_plugins import fedicl, llm

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--rounds", type=int, default=2)
parser.add_argument("--checkpoint")
options = parser.parse_args()

questions = [row["text"] for row in reviews.read("held_out")]
found = fedicl.answer(
    questions,
    reviews.weighted_clients(),
    llm.LocalModel(options.model),
    choices=reviews.LABELS,
    template="Review: {text}\nIt was",
    rounds=options.rounds,
    checkpoint=options.checkpoint,
)
for question, answer in zip(questions, found.answers, strict=True):
    print(f"{answer}: {question}")
print(found.usage)
