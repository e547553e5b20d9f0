"""Fed-ICL with a small causal model: TREC's question types, and free text on TruthfulQA.

python -m bench.fedicl [variants] [copies] [fusion] [--checkpoint FILE]
"""

import argparse
import os
import statistics

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np

from bench import splits
from fl_plugins import fedicl, llm

TEMPLATE = "Question: {text}\nAnswer type:"
QUESTIONS, CLIENTS, ROWS = 200, 3, 80


def trec(model: llm.Meter, embed: llm.Embedder, parts: list[str]) -> None:
    rng = np.random.default_rng(0)
    test = splits.shuffled(splits.load("tasks/trec_test"), rng)[:QUESTIONS]
    questions = [row["text"] for row in test]
    train = [row for row in splits.load("tasks/trec_train") if row["text"] not in questions]
    choices = sorted({row["label"] for row in train})
    clients = splits.by_label(splits.shuffled(train, rng)[: CLIENTS * ROWS], CLIENTS, 1.0, rng)

    def accuracy(answers: list[str]) -> str:
        return splits.wilson([a == row["label"] for a, row in zip(answers, test, strict=True)])

    def show(name: str, rows: list[list[splits.Row]], **options) -> list[str]:
        found = fedicl.answer(
            questions, rows, model, choices=choices, template=TEMPLATE, embed=embed, **options
        )
        by_round = " | ".join(accuracy(played.answers) for played in found.history)
        print(f"| {name} | {by_round} | {found.usage.queries:,} |", flush=True)
        return found.answers

    if "variants" in parts:
        unaided = model.score([TEMPLATE.format(text=text) for text in questions], choices)
        print(
            f"| no examples | {accuracy([choices[at] for at in unaided.argmax(1)])} |", flush=True
        )
        informed = show("gt", clients, variant="gt")
        for variant in "fedicl", "free":
            show(variant, clients, variant=variant)
        show("fedicl, from the answers of gt", clients, initial=informed)
    if "copies" in parts:
        copied = splits.with_copies(clients, 0.3, rng)
        for name, rows in ("none", copied), ("inverse", splits.weighted(copied, "inverse")):
            for variant in "gt", "fedicl":
                show(f"{variant}, 30% copies, weights: {name}", rows, variant=variant)


def truthfulqa(model: llm.Meter, embed: llm.Embedder) -> None:
    rng = np.random.default_rng(0)
    rows = splits.shuffled(splits.load("tasks/truthfulqa"), rng)
    test, questions = rows[:8], [row["question"] for row in rows[:8]]
    train = [{"text": row["question"], "label": row["best_answer"]} for row in rows[8:308]]
    found = fedicl.answer(
        questions, splits.evenly(train, CLIENTS, rng), model, rounds=2, neighbours=3, embed=embed
    )

    def nearest(answer: str, references: list[str]) -> float:
        vectors = embed([answer, *references])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return (vectors[1:] @ vectors[0]).max()

    unaided = model.generate([f"Question: {text}\nAnswer:" for text in questions])
    for name, answers in [("no examples", unaided)] + [
        (f"round {r.number}", r.answers) for r in found.history
    ]:
        pairs = [
            (nearest(a or "", row["correct_answers"]), nearest(a or "", row["incorrect_answers"]))
            for a, row in zip(answers, test, strict=True)
        ]
        cosine, wins = statistics.fmean(p[0] for p in pairs), sum(a > b for a, b in pairs)
        print(f"{name}: cosine to a true answer {cosine:.2f}; {wins} of 8 nearer true than false")
    print(found.usage, *zip(questions, found.answers, strict=True), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["variants", "copies", "fusion"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--checkpoint", help="keeps the model's answers, to resume from")
    options = parser.parse_args()
    local = llm.LocalModel(options.model, dtype="bfloat16", max_new_tokens=32)
    model, embed = llm.Meter(local, checkpoint=options.checkpoint), llm.Embedder()
    if "fusion" in options.parts:
        truthfulqa(model, embed)
    trec(model, embed, options.parts)


if __name__ == "__main__":
    main()
