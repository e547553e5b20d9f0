"""Mistakes that a first call to FedOne or Fed-ICL is likely to hold."""

import traceback

import pandas as pd
import pytest

import fedrw
from fl_plugins import fedicl, fedone, llm
from tests.fl_plugins import tiny, toys

FRAME = pd.DataFrame({"text": ["a", "b"], "label": toys.LABELS})


def tune(clients=None, model=None, **options):
    options = toys.TASK | {"rounds": 1, "samples": 2} | options
    return fedone.tune(clients or toys.clients(), model or toys.Hashing(), **options)


def answer(questions=("a", "b"), model=None, **options):
    options = {"choices": toys.LABELS, "embed": toys.letters} | options
    return fedicl.answer(questions, toys.clients(), model or toys.Hashing(), **options)


class Echo:
    def score(self, prompts, _):
        return [[prompt, prompt] for prompt in prompts]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: answer(FRAME), "questions must be a list"),
        (lambda: answer(choices={"bad": 0, "good": 1}), "must be a list of texts"),
        (lambda: answer(embed=lambda texts: [[text] for text in texts]), "one finite vector"),
        (lambda: answer(embed=lambda texts: [[1] * len(texts)] * len(texts)), "same length"),
        (lambda: answer(model=Echo()), "log-probabilities"),
        (lambda: answer(model="gpt2"), "not its name"),
        (lambda: tune([FRAME]), "to_dict"),
        (lambda: tune([[{"text": "a", "label": 1}]]), "give its name"),
        (lambda: tune(labels={"bad": "terrible", "good": "great"}), "labels must be a list"),
        (lambda: tune(validation=5), "validation: the rows"),
        (lambda: tune(checkpoint=True), "name of a file"),
        (lambda: tune().predict(toys.Hashing(), FRAME), "rows must be a list"),
        (lambda: llm.Endpoint("m", base_url="http://127.0.0.1:port"), "base_url"),
        (lambda: llm.LocalModel("/no/such/folder"), "folder of a model"),
        (lambda: llm.LocalModel(tiny.model(), tiny.tokenizer(), dtype="bf16"), "bfloat16"),
    ],
)
def test_the_error_names_the_mistake_and_no_row(call, message):
    with pytest.raises(fedrw.InputError, match=message) as raised:
        call()
    assert "secret" not in "".join(traceback.format_exception(raised.value))


def test_a_choice_of_unknown_tokens_is_refused():
    tokenizer = tiny.tokenizer()
    tokenizer.unk_token = "<pad>"
    with pytest.raises(fedrw.InputError, match="does not know"):
        llm.LocalModel(tiny.model(), tokenizer).score(["a"], ["b", "é"])


def test_a_budget_under_one_round_leaves_the_plain_template():
    with pytest.warns(UserWarning, match="after 0 of 1 rounds"):
        assert tune(budget=1).prompt == ""


def test_a_number_in_an_invented_example_is_no_answer():
    class Rambling:
        def generate(self, prompts):
            return ["unknown\nQuestion: 7 times 6\nAnswer: 42"] * len(prompts)

    with pytest.warns(UserWarning, match="no client answered"):
        found = fedicl.answer(["a"], [[{"text": "b", "label": 1}]], Rambling(), variant="gt")
    assert found.answers == [None]
