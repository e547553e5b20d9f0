import math
import random
from collections import Counter

import numpy as np
import pytest
import torch

from bench.reweighting import __main__ as command
from bench.reweighting import data, model, results, training
from bench.stored import Stored
from tests.fl_plugins import tiny
from tests.support import write_jsonl


@pytest.fixture
def flags(tmp_path):
    chance = random.Random(0)
    texts = [" ".join(chance.choices(tiny.WORDS[5:], k=12)) for _ in range(80)]
    rows = [{"text": text, "label": len(set(text)) % 2} for text in texts + texts[:30]]
    tiny.model().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    corpus = write_jsonl(tmp_path / "letters.jsonl", rows)
    sizes = "--test-rows 8 --validation-rows 4 --rounds 1 --rows 40"
    return f"mine --model {tmp_path} --corpus {corpus} --out {tmp_path / 'out'} {sizes}".split()


@pytest.mark.slow
def test_the_command_runs_and_resumes(flags, tmp_path, monkeypatch, capsys):
    flags += "--no-search --rate 0.01 --batch-size 2 --copies paper --seeds 0".split()  # noqa: SIM905
    command.main(flags)
    runs = {arm: of[0] for arm, of in results.arms_of(Stored(tmp_path / "out/mine.jsonl")).items()}
    assert len({run["epochs"]["test"] for run in runs.values()}) == len(runs) == 4
    assert runs["hard"]["epochs"]["tokens"] < runs["none"]["epochs"]["tokens"]
    assert runs["hard"]["long"]["tokens"] > runs["hard"]["short"]["tokens"]
    assert runs["none"]["long"]["tokens"] > runs["none"]["short"]["tokens"]
    assert runs["none"]["long"] == runs["none"]["epochs"]
    assert runs["hard"]["short"] == runs["hard"]["epochs"]
    assert f"| {runs['log']['epochs']['test']:.1f} |" in capsys.readouterr().out
    assert (tmp_path / "out/plot.png").read_bytes()[1:4] == b"PNG"
    monkeypatch.delattr(training.Lab, "run")
    command.main(flags)
    with pytest.raises(SystemExit, match="other settings"):
        command.main([*flags, "--rounds", "2"])


def subject(flags, net, texts):
    return model.Subject(command.flags_of("mine", flags), net, tiny.tokenizer(), texts)


def test_perplexity_is_that_of_the_stock_loss_among_the_kept_tokens(flags):
    net, texts = tiny.model().eval(), ["a b", "c d e f g"]
    rows = [[1, *map(tiny.WORDS.index, text.split()), 1] for text in texts]
    dropped, total = list(set(range(len(tiny.WORDS))) - {*rows[0], *rows[1]}), 0
    for row in rows:
        logits = net(tiny.tensor([row])).logits[0, :-1].detach()
        logits[:, dropped] = -math.inf
        total += torch.nn.functional.cross_entropy(logits, tiny.tensor(row[1:]), reduction="sum")
    found = subject(flags, net, texts).perplexity(texts)
    assert found == pytest.approx(math.exp(total / 9), rel=1e-4)


def test_exposure_is_the_secrets_rank(flags, monkeypatch):
    net = tiny.model().eval()
    monkeypatch.setattr(model, "SECRETS", secrets := [f"{a} {b}" for a in "xy" for b in "pqrs"])
    whole = subject(flags, net, [*tiny.WORDS, *secrets])
    rows = {s: tiny.tensor([[1, *map(tiny.WORDS.index, f"a {s}".split())]]) for s in secrets}
    ranked = sorted(secrets, key=lambda secret: net(rows[secret], labels=rows[secret]).loss)
    found = [whole.exposure(data.Canary("a", secret, 1)) for secret in ranked]
    assert found == [math.log2(8 / rank) for rank in range(1, 9)]


@pytest.mark.parametrize("split", ["even", "quantity", "label"])
def test_heavy_copies_canaries_and_a_clean_test_set(flags, split):
    corpus = data.Corpus(command.flags_of("mine", [*flags, "--copies", "heavy", "--split", split]))
    clients, canaries = corpus.deal(0)
    counts = Counter(text for own in clients for text in own)
    assert not counts.keys() & {*corpus.test, *corpus.validation}
    assert [counts.pop(f"{c.opening} {c.secret}", 0) for c in canaries] == [
        c.copies for c in canaries
    ]
    assert sorted(counts.values(), reverse=True) == [100 // rank for rank in range(1, 41)]
    assert len(clients) == 10


def test_intervals_are_paired_by_seed():
    def runs(*tests):
        return {seed: {"epochs": {"test": test}} for seed, test in enumerate(tests)}

    arms = {"none": runs(100, 200, 400), "log": runs(90, 190)}
    assert np.allclose(results.against(arms, "log", "none", "epochs"), [-10, -5])


def test_the_search_ends_between_two_worse_rates():
    assert command.search(1, lambda rate: abs(math.log(rate / 7))) == 9
    with pytest.raises(SystemExit, match="No best learning rate"):
        command.search(1, lambda rate: rate)
