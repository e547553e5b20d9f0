"""Files from earlier releases, which must always open. The keys in them are for this test only."""

import contextlib
import re
import shutil
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest

import fedrw
import psi
from fl_plugins import fedicl, fedone
from tests.fl_plugins import toys
from tests.processes import free_ports
from tests.support import ROOT, exchange, relay

ROWS = {"a": ["x", "y", "x", "z"], "b": ["z", "x", "w"]}
TOTALS = {"a": [3, 1, 3, 2], "b": [2, 3, 1]}


@pytest.fixture(autouse=True, params=sorted(path.name for path in ROOT.glob("tests/fixtures/v*")))
def version(request, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures" / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_counts():
    counts = fedrw.Counts.load("a.counts")
    counts.check(ROWS["a"])
    assert (counts.total.tolist(), counts.local.tolist()) == (TOTALS["a"], [2, 1, 2, 1])
    assert counts.by_peer["b"].tolist() == [1, 0, 1, 1]
    assert counts.weights("hard").tolist() == fedrw.simulate(ROWS)["a"].weights("hard").tolist()


def test_checkpoints():
    options = toys.TASK | {"rounds": 3, "samples": 3, "prompt_length": 2, "active": 2}
    for method in "gumbel", "bdpl":
        tuned = fedone.tune(
            toys.clients(),
            toys.Hashing(lasts=0),
            **options,
            method=method,
            checkpoint=f"{method}.checkpoint",
        )
        assert (
            tuned.history
            == fedone.tune(toys.clients(), toys.Hashing(), **options, method=method).history
        )
    options = {"choices": toys.LABELS, "rounds": 2, "embed": toys.letters}
    found = fedicl.answer(
        ["a", "b"], toys.clients(), toys.Hashing(lasts=0), **options, checkpoint="fedicl.checkpoint"
    )
    assert found == fedicl.answer(["a", "b"], toys.clients(), toys.Hashing(), **options)


def test_psi_parties_saved_in_mid_run():
    receivers = sorted(Path().glob("*.receiver"))
    assert receivers
    for path in receivers:
        receiver = psi.Receiver.load(path.read_bytes(), items=ROWS["a"])
        exchange(receiver, psi.Sender.load(path.with_suffix(".sender").read_bytes()))
        assert (receiver.result.items, receiver.result.counts.tolist()) == (
            ["x", "z"],
            [1, 0, 1, 1],
        )


def test_an_index_with_its_key_and_usage():
    index, address, stop = psi.Index.load("b.index"), Future(), threading.Event()
    a, b = (psi.Identity.load(f"{name}.key") for name in "ab")
    options = {"limit": 7, "usage": "b.index.usage", "ready": address.set_result, "stop": stop}

    def ask():
        with psi.connect(address.result(10), identity=a, peer=b.certificate) as link:
            return psi.run(psi.Receiver(ROWS["a"], index=index), link).items

    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(stop.set)
        pool.submit(psi.serve, index, 0, identity=b, peers=[a.certificate], **options)
        assert ask() == ["x", "z"]
        with pytest.raises(psi.ProtocolError, match="leaves 1"):
            ask()


@pytest.mark.parametrize("mode", ["pairwise", "anonymous"])
def test_fedrw_parties_saved_in_mid_run(mode):
    parties = {name: fedrw.Party.load(Path(f"{name}.{mode}").read_bytes()) for name in ROWS}
    assert relay(parties)
    assert {name: party.result.total.tolist() for name, party in parties.items()} == TOTALS


def test_keys_the_federation_file_and_state():
    path, (port,) = Path("federation.toml"), free_ports(1)
    path.write_text(re.sub(r":7001\b", f":{port}", path.read_text()))

    def count(name):
        assert psi.Identity.load(f"{name}.key").certificate == psi.Certificate.load(f"{name}.crt")
        files = {"federation": path, "identity": f"{name}.key", "state": f"{name}.state"}
        return fedrw.count(ROWS[name], timeout=20, **files)

    with ThreadPoolExecutor() as pool:
        a, b = pool.map(count, ROWS)
    assert {"a": a.total.tolist(), "b": b.total.tolist()} == TOTALS
    assert (a.reused, b.reused) == (("b",), ("a",))
