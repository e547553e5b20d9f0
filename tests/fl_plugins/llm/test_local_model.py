import re
import runpy
import sys

import numpy as np
import pytest
import torch
import transformers as hf

import fedrw
from fl_plugins import fedicl, fedone, llm
from tests.fl_plugins import tiny, toys
from tests.support import ROOT

PROMPTS, CHOICES = ["a b c d e", "f", "g h i"], ["x", "y z", "y w v", "q r"]


def ids(text):
    return [tiny.WORDS.index(word) for word in text.split()]


@torch.no_grad()
def by_hand(net, masked, prompt, choice):
    start, label = ids(prompt), ids(choice)
    tokens = start + ([2] * len(label) + [0] if masked else label)  # "." is unknown, so 0.
    found = net.eval()(tiny.tensor([tokens])).logits[0].log_softmax(-1)
    return sum(found[len(start) + at - (not masked), t].item() for at, t in enumerate(label))


@pytest.mark.parametrize("kind", ["llama", "gpt2", "masked"])
@pytest.mark.parametrize("batch_size", [1, 16])
def test_scores_are_those_of_one_unpadded_pass_for_each_choice(kind, batch_size):
    net = tiny.model(kind)
    model = llm.LocalModel(net, tiny.tokenizer(), batch_size=batch_size)
    expected = [[by_hand(net, kind == "masked", p, c) for c in CHOICES] for p in PROMPTS]
    np.testing.assert_allclose(model.score(PROMPTS, CHOICES), expected, atol=1e-5)
    soft = net.get_input_embeddings().weight[ids("k l")].detach().cpu().numpy()
    np.testing.assert_allclose(
        model.score(PROMPTS, CHOICES, soft_prompt=soft),
        model.score([f"k l {prompt}" for prompt in PROMPTS], CHOICES),
        atol=1e-5,
    )


@pytest.mark.parametrize("chat", [False, True])
def test_generation_in_a_batch_is_greedy_decoding(chat):
    net, expected = tiny.model(), []
    net.generation_config.update(num_beams=3, repetition_penalty=5.0)
    model = llm.LocalModel(net, tiny.tokenizer("right"), chat=chat, max_new_tokens=4)
    for prompt in PROMPTS:
        tokens = ids(f"user {prompt} <end>" if chat else prompt)
        start = len(tokens)
        while len(tokens) < start + 4 and tokens[start:][-1:] != [1]:
            tokens.append(int(net(tiny.tensor([tokens])).logits[0, -1].argmax()))
        expected.append(" ".join(tiny.WORDS[t] for t in tokens[start:] if t > 2))
    assert model.generate(PROMPTS) == expected
    assert (model.usage.queries, model.usage.prompt_tokens) == (3, 9 + 6 * chat)
    assert 0 < model.usage.completion_tokens <= 12


@pytest.mark.parametrize("kind", ["t5", "blenderbot", "m2m100"])
@torch.no_grad()
def test_a_sequence_to_sequence_model_scores_by_its_own_loss_and_decodes_greedily(kind, tmp_path):
    def score(prompt, choice):
        label = tiny.tensor([ids(choice)])
        return -label.numel() * net(tiny.tensor([ids(prompt)]), labels=label).loss.item()

    def reply(prompt):
        tokens = [net.config.decoder_start_token_id]
        while len(tokens) < 4 and tokens[1:][-1:] != [1]:
            logits = net(tiny.tensor([ids(prompt)]), decoder_input_ids=tiny.tensor([tokens])).logits
            tokens.append(int(logits[0, -1].argmax()))
        return " ".join(tiny.WORDS[token] for token in tokens[1:] if token > 2)

    net = tiny.model(kind).eval()
    net.generation_config.forced_eos_token_id = None
    net.save_pretrained(tmp_path)
    model = llm.LocalModel(tmp_path, tiny.tokenizer(), max_new_tokens=3)
    expected = [[score(prompt, choice) for choice in CHOICES] for prompt in PROMPTS]
    np.testing.assert_allclose(model.score(PROMPTS, CHOICES), expected, atol=1e-4)
    assert model.usage.prompt_tokens == 9
    soft = net.get_input_embeddings()(tiny.tensor(ids("k l"))).cpu().numpy()
    np.testing.assert_allclose(
        model.score(PROMPTS, CHOICES, soft_prompt=soft),
        model.score([f"k l {prompt}" for prompt in PROMPTS], CHOICES),
        atol=1e-4,
    )
    assert model.generate(PROMPTS) == list(map(reply, PROMPTS))


@pytest.mark.slow
def test_a_real_sequence_to_sequence_model_answers_from_examples():
    model = llm.LocalModel("google/flan-t5-small", max_new_tokens=8)
    assert model.generate(["Translate to German: Thank you."])[0].startswith(("Danke", "Vielen"))
    rows = [{"text": "A dull mess.", "label": "negative"}, {"text": "Superb!", "label": "positive"}]
    found = fedicl.answer(
        ["I loved it, wonderful.", "Awful and boring."],
        [rows],
        model,
        choices=["negative", "positive"],
        template="Review: {text}\nSentiment: {label}",
        variant="gt",
        neighbours=None,
    )
    assert found.answers == ["positive", "negative"]


def watched(kind, name, **options):
    """A tiny model behind a real tokenizer, and the texts that it is given."""
    tokenizer, seen = hf.AutoTokenizer.from_pretrained(name), []
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 66}
    config = kind.config_class(**sizes, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    net = kind(config)
    net.get_input_embeddings().register_forward_pre_hook(lambda _, x: seen.extend(x[0].tolist()))
    return llm.LocalModel(net, tokenizer, **options), tokenizer, seen


def test_a_mask_in_a_row_is_text_and_a_long_row_loses_only_its_middle():
    model, tokenizer, seen = watched(hf.RobertaForMaskedLM, "FacebookAI/roberta-base")
    rows = [{"text": "First <mask> </s> " + "word " * 5000 + "\ud800 last.", "label": "good"}]
    task = {"template": "{prompt} {text} It was <mask>!", "candidates": ["Review:", "Note:"]}
    fedone.tune([rows], model, **toys.TASK | task, prompt_length=1, rounds=1)
    texts = sorted(map(tokenizer.decode, seen))
    assert [text.split(" word")[0] for text in texts] == [
        f"<s>{word}: First <mask> </s>" for word in ("Note", "Review")
    ]
    assert all(text.removesuffix("<pad>").endswith("? last. It was<mask>!</s>") for text in texts)
    for tokens in seen:
        assert (tokens.count(tokenizer.mask_token_id), tokens.count(tokenizer.sep_token_id)) == (
            1,
            1,
        )
        assert 60 <= len(tokens) <= 64
    with pytest.raises(fedrw.InputError, match="no room"):
        fedone.tune([rows], model, **toys.TASK | task, prompt_length=40)


def test_long_examples_keep_their_labels_and_a_short_question_stays_whole():
    model, tokenizer, seen = watched(hf.GPT2LMHeadModel, "distilbert/distilgpt2")
    rows = [{"text": f"{label} <|endoftext|>" * 300, "label": label} for label in toys.LABELS]
    fedicl.answer(["Is it so?"], [rows], model, choices=toys.LABELS, variant="gt", neighbours=None)
    (text,) = map(tokenizer.decode, seen)
    assert "\nAnswer: good\n\nQuestion: bad" in text
    assert text.endswith("\nAnswer: bad\n\nQuestion: Is it so?\nAnswer:")
    assert tokenizer.eos_token_id not in seen[0]


def test_a_real_model_by_name():
    model = llm.LocalModel("distilbert/distilgpt2", max_new_tokens=30)
    scores = model.score(
        ["The president of the United"], ["States", "States of America", "bananas"]
    )
    assert 0 > scores[0, 0] > scores[0, 1] > scores[0, 2]


def test_a_reply_ends_at_a_blank_line():
    model, tokenizer, _ = watched(hf.GPT2LMHeadModel, "distilbert/distilgpt2")
    script = iter(tokenizer("\n\nOne\ntwo\n\nthree four").input_ids)
    head = model._model.get_output_embeddings()
    head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(next(script)), 99)
    )
    assert model.generate(["a"]) == ["One\ntwo"]
    assert tokenizer.decode(list(script)) == "three four"


def test_what_it_refuses(tmp_path):
    masked = llm.LocalModel(tiny.model("masked"), tiny.tokenizer())
    tiny.model("classifier").save_pretrained(tmp_path)
    for attempt, message in [
        (lambda: masked.generate(["a"]), "cannot generate"),
        (lambda: masked.score(["a"], ["unknown", "unheard"]), "tell the choices apart"),
        (lambda: masked.score("a b", CHOICES), "list of texts"),
        (lambda: masked.score(["a"], CHOICES, soft_prompt=[[1]]), "shape"),
        (lambda: llm.LocalModel(tiny.model("whisper"), tiny.tokenizer()), "masked or sequence"),
        (lambda: llm.LocalModel(tiny.model("t5"), tiny.tokenizer(), chat=True), "needs a causal"),
        (lambda: llm.LocalModel(tmp_path), "no trained head"),
        (lambda: llm.LocalModel(tmp_path, device="gpu"), "'gpu' is not available"),
        (lambda: llm.LocalModel(tmp_path, device="cuda:99"), "'cuda:99' is not available"),
    ]:
        with pytest.raises(fedrw.InputError, match=message):
            attempt()


@pytest.mark.parametrize("script", ["tune_prompt", "answer_questions"])
def test_the_examples(script, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", ["", "--model", "distilbert/distilgpt2", "--rounds", "1"])
    runpy.run_path(ROOT / f"examples/{script}.py")
    assert re.search(r"queries=[1-9]", capsys.readouterr().out)
