"""The table of the Fed-ICL experiment, and what its draws keep apart."""

import argparse
import itertools

import pytest

from bench import fedicl, splits
from bench.stored import Stored


def test_gains_are_paired_by_question_over_all_draws(tmp_path):
    stored = Stored(tmp_path / "runs.jsonl", {})
    marks = {"alone": [["1100", "1000"], ["0000", "1111"]], "gt": [["1110"], ["1000"]]}
    for arm, draws in marks.items():
        for draw, right in enumerate(draws):
            stored.run(lambda right=right: {"right": right, "queries": 8}, draw=draw, arm=arm)
    *_, alone, gt = fedicl.accuracies(stored, ["alone", "gt"], 2).splitlines()
    assert alone.startswith("| alone | 43.8; 0 to 100 by client |")
    # The gains are 0, 50, 100, 0 and 50, -50, -50, -50, whose deviation is 56.3; t is 2.365.
    assert gt == "| gt | 50.0 (22 to 78) | +6.2 ± 47.1 | +38, -25 | 8 |"


@pytest.mark.parametrize("name", fedicl.TASKS)
def test_no_draw_repeats_a_question_or_holds_its_own_as_examples(name, data, monkeypatch):
    monkeypatch.setattr(splits, "DATA", data)
    monkeypatch.setattr(fedicl.llm, "Embedder", lambda: None)
    flags = argparse.Namespace(rounds=1, questions=64, rows=20, alpha=1.0)
    draws = [fedicl.Classifying(name, draw, flags, None) for draw in range(3)]
    assert len({text for draw in draws for text in draw._questions}) == 3 * 64
    held = [{row["text"] for row in itertools.chain(*draw._clients)} for draw in draws]
    assert all(own.isdisjoint(draw._questions) for own, draw in zip(held, draws, strict=True))
    assert len(set.union(*held)) > 170
