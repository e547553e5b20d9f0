"""The real ClientApp and handler behind a stand-in grid, which can misbehave."""

import copy
import datetime
import hashlib
import os
import shutil
from pathlib import Path

import pytest
from flwr.app import Context, Error, Message, RecordDict
from flwr.client import mod as legacy_mods
from flwr.clientapp import ClientApp, mod
from flwr.supercore.task_identity import TaskIdentity

import fedrw
import psi
from fedrw._command import main
from fedrw._counting.key_exchange import public_key
from fl_plugins import flower
from fl_plugins._relay import sealing, stepping
from fl_plugins.flower import _exchange, _state
from psi._transport import identity
from tests.fedrw.counting.test_anonymous_cheats import subtracting_its_tags
from tests.fedrw.matching import test_near
from tests.support import plain_totals

ROWS = {"a": ["secret 1", "secret 2", "secret 1"], "b": ["secret 1", "secret 3"], "c": ["secret 3"]}


class Grid:
    def __init__(self, rows=ROWS, *, pinned=True, flags=(), mods=(), **options):
        self.rows, self.apps, self.contexts, self.history = dict(rows), {}, {}, []
        self.tamper, self.silent, self.names = (
            lambda name, fields: None,
            {},
            dict(enumerate(rows, 11)),
        )
        if pinned:
            for name in rows:
                psi.Identity.generate(name).save(f"{name}.key")
            assert main(["federation", "--relayed", *(f"{name}.crt" for name in rows), *flags]) == 0
        for node, name in self.names.items():
            pins = {"identity": f"{name}.key", "federation": "federation.toml"}
            self.apps[name], self.contexts[name] = (
                ClientApp(mods=list(mods)),
                Context(1, node, {}, RecordDict(), {}),
            )
            who = pins if pinned else {"trust_server": True, "name": name}
            flower.register(self.apps[name], lambda _, name=name: self.rows[name], **who, **options)

    def get_node_ids(self):
        return list(self.names)

    def send_and_receive(self, messages, *, timeout):
        replies = []
        for message in messages:
            name, fields = self.names[message.metadata.dst_node_id], message.content["fedrw"]
            if fields["step"] < self.silent.get(name, 10**6):
                self.tamper(name, fields)
                before = copy.deepcopy(self.contexts[name].state)
                replies.append(self.deliver(name, message))
                self.history.append((name, message, before, replies[-1]))
        return replies

    def deliver(self, name, message):
        try:
            return self.apps[name](message, self.contexts[name])
        except Exception as error:
            return Message(Error(2, str(error)), reply_to=message)

    def count(self, **options):
        return flower.count_duplicates(self, **{"parties": len(self.rows), "timeout": 0} | options)

    def check(self, names=None):
        names = names or list(self.rows)
        totals = [flower.counts(self.contexts[name]).total.tolist() for name in names]
        assert totals == plain_totals([self.rows[name] for name in names])
        assert not any("fedrw.session" in self.contexts[name].state for name in names)

    def fails(self, error, message, **options):
        with pytest.raises(error, match=message):
            self.count(**options)
        for name, context in self.contexts.items():
            assert name in self.silent or not {"fedrw.session", "fedrw.counts"} & set(context.state)

    def said(self, name, step):
        return next(
            r.content["fedrw"]
            for n, m, _, r in self.history
            if (n, m.content["fedrw"]["step"]) == (name, step)
        )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = 1, 1, 1


@pytest.mark.parametrize(
    ("options", "round_trips"),
    [
        ({}, 7),
        ({"protocol": "vole"}, 8),
        ({"protocol": "vole", "compact": True}, 8),
        ({"mode": "anonymous"}, 8),
        ({"protocol": "vole", "security": "passive"}, 8),
    ],
)
@pytest.mark.parametrize("nodes", [2, 7])
def test_the_round_trips_do_not_grow_with_the_nodes(options, round_trips, nodes):
    grid = Grid(
        {f"p{n}": ["all", f"pair {n // 2}"] * (n != 3) for n in range(nodes)},
        pinned=False,
        **options,
    )
    assert grid.count().round_trips == round_trips
    grid.check()


def test_pinned_parties_count_again_and_the_server_sees_no_row():
    grid = Grid()
    for mode in None, "anonymous":
        assert grid.count(mode=mode).parties == grid.names
        grid.check()
        assert (flower.counts(grid.contexts["a"]).by_peer is None) == bool(mode)
    values = [value for *_, reply in grid.history for value in reply.content["fedrw"].values()]
    seen = b"".join(
        v
        for value in values
        for v in (value if isinstance(value, list) else [value])
        if isinstance(v, bytes)
    )
    for hidden in b"secret", hashlib.sha256(b"secret 1").digest()[:8], b"psi\x01", bytes(6):
        assert hidden not in seen


def test_a_large_payload_is_split(monkeypatch):
    monkeypatch.setattr(stepping, "MAX_PAYLOAD", 2**20)
    grid = Grid({name: [str(n) for n in range(i, 9000, 2)] for i, name in enumerate("abc")})
    assert grid.count().round_trips > 8
    grid.check()
    sizes = [sum(map(len, m.content["fedrw"].get("envelopes", []))) for _, m, *_ in grid.history]
    assert max(sizes) < 2**20 + 1000


def test_the_server_waits_for_exactly_the_stated_parties():
    grid = Grid()
    grid.fails(fedrw.LinkError, "only 3 of 4 nodes", parties=4, allow_missing=True)
    grid.fails(fedrw.InputError, "3 nodes are connected", parties=2)
    assert not grid.history
    late = iter([[11], [11, 12, 13]])
    grid.get_node_ids = lambda: next(late)
    assert len(grid.count(timeout=5).parties) == 3
    grid.get_node_ids = lambda: [11, 12]
    with pytest.raises(fedrw.ProtocolError, match="federation file lists 3"):
        grid.count(parties=2)


def flip(data):
    return data[:-1] + bytes([data[-1] ^ 1])


@pytest.mark.parametrize("step", [2, 4])
@pytest.mark.parametrize(
    "fault", ["changed", "replayed", "dropped", "misdelivered", "reflected", "swapped"]
)
def test_tampering_is_detected(step, fault):
    grid = Grid()

    def tamper(name, fields):
        if (name, fields["step"]) != ("a", step):
            return
        from_b, from_c = fields["envelopes"]
        fields["peers"], fields["envelopes"] = {
            "changed": lambda: (["b", "c"], [flip(from_b), from_c]),
            "replayed": lambda: (
                ["b", "c"],
                [
                    earlier.said("b", step - 1)["envelopes"][0]
                    if step == 2
                    else grid.said("b", 1)["envelopes"][0],
                    from_c,
                ],
            ),
            "dropped": lambda: (["c"], [from_c]),
            "misdelivered": lambda: (
                ["b", "c"],
                [grid.said("b", step - 1)["envelopes"][1], from_c],
            ),
            "reflected": lambda: (["b", "c"], [grid.said("a", step - 1)["envelopes"][0], from_c]),
            "swapped": lambda: (["b", "c"], [from_c, from_b]),
        }[fault]()

    grid.count()
    earlier, grid.history, grid.tamper = copy.copy(grid), [], tamper
    grid.fails(fedrw.ProtocolError, r"\(party a\): party b's message", allow_missing=True)


@pytest.mark.parametrize(
    ("name", "message"), [("b", "not signed by its pinned"), ("z", "not in the federation")]
)
def test_a_swapped_key_and_an_invented_node_are_caught(name, message):
    def tamper(_, fields):
        if fields["step"] == 1:
            forged = sealing.Offer(fields["count"], name, "pairwise", public_key(bytes(32))).write()
            signature = psi.Identity.generate(name)._sign(sealing.SIGNED + forged)
            fields["offers"] = [fields["offers"][0], forged, fields["offers"][2]]
            fields["signatures"] = [fields["signatures"][0], signature, fields["signatures"][2]]

    grid = Grid()
    grid.tamper = tamper
    grid.fails(fedrw.ProtocolError, message)


@pytest.mark.parametrize("mode", ["pairwise", "anonymous"])
def test_a_client_refuses_a_peer_with_too_few_rows(mode):
    small = Grid(pinned=False, mode=mode, min_peer_items=2)
    small.fails(fedrw.ProtocolError, "party c: .* has 1 distinct items", allow_missing=True)
    enough = Grid(pinned=False, mode=mode, min_peer_items=1)
    enough.count()
    enough.check()


@pytest.mark.parametrize("owner_notices", [True, False])
def test_an_expired_key_is_refused_by_its_owner_and_by_its_peers(owner_notices, monkeypatch):
    generate = psi.Identity.generate
    monkeypatch.setattr(psi.Identity, "generate", lambda n: generate(n, days={"b": 90}.get(n)))
    grid, now = Grid(), identity._now()
    deliver = grid.deliver

    def a_year_later(name, message):
        late = datetime.timedelta(days=365 * (owner_notices or name != "b"))
        monkeypatch.setattr(identity, "_now", lambda: now + late)
        return deliver(name, message)

    grid.deliver = a_year_later
    error, party = (fedrw.InputError, "12") if owner_notices else (fedrw.ProtocolError, "party a")
    grid.fails(error, f"{party}.*the certificate of b expired on")


def test_a_client_refuses_weaker_settings_than_its_own():
    grid = Grid(flags=["--mode", "anonymous"])
    grid.fails(fedrw.ProtocolError, "needs mode='anonymous'", mode="pairwise")
    grid.fails(fedrw.ProtocolError, "needs match='exact'", match="normalized")
    lenient = Grid({"a": ["X", "x"], "b": ["x"]}, pinned=False, match="normalized")
    for match, totals in (None, [3, 3]), ("exact", [1, 2]):
        lenient.count(match=match)
        assert flower.counts(lenient.contexts["a"]).total.tolist() == totals


@pytest.mark.parametrize("mode", ["pairwise", "anonymous"])
def test_a_handler_that_runs_twice_gives_the_same_bytes(mode):
    grid = Grid()
    deliver, repeated = grid.deliver, []

    def twice(name, message):
        context = grid.contexts[name]
        before, first = copy.deepcopy(context.state), dict(deliver(name, message).content["fedrw"])
        if message.content["fedrw"]["step"]:  # As when the state was rolled back.
            context.state = before
            repeated.append(dict(deliver(name, message).content["fedrw"]) == first)
        reply = deliver(name, message)
        repeated.append(dict(reply.content["fedrw"]) == first)
        return reply

    grid.deliver = twice
    grid.count(mode=mode)
    grid.check()
    assert set(repeated) == {True}


def test_other_input_for_a_finished_step_is_refused():
    grid = Grid()
    grid.count()
    *earlier, last = [message for name, message, *_ in grid.history if name == "a"]
    changed = Message(
        _exchange.content(dict(last.content["fedrw"]) | {"lost": ["b"]}), 11, "query.fedrw"
    )
    for message in changed, *earlier:
        assert "is finished" in grid.deliver("a", message).content["fedrw"]["error"]
    grid.check()


@pytest.mark.parametrize("step", [0, 1, 3, 5])
def test_a_silent_node_is_named_and_left_out_only_on_request(step):
    grid = Grid()
    grid.silent = {"c": step}
    grid.fails(fedrw.LinkError, "node 13.* did not answer")
    grid.fails(fedrw.LinkError, "by subtraction", mode="anonymous", allow_missing=True)
    assert list(grid.count(allow_missing=True).missing) == [13]
    with pytest.warns(UserWarning, match="leave out c"):
        grid.check(["a", "b"])


@pytest.mark.parametrize("error", [KeyError("secret 1"), SystemExit("secret 1")])
def test_no_text_of_a_clients_exception_reaches_the_server(error, caplog):
    def rows():
        yield "x"
        raise error

    grid = Grid()
    grid.rows["b"] = rows()
    grid.fails(
        fedrw.InputError,
        rf"\(party b\): load_rows gave {type(error).__name__}; see the node's log$",
    )
    assert (
        "secret 1"
        not in str([dict(reply.content["fedrw"]) for *_, reply in grid.history]) + caplog.text
    )


def test_a_node_that_was_left_out_erases_its_secrets_and_a_client_may_refuse_that():
    def late_once(grid):
        send = grid.send_and_receive

        def without_c(messages, *, timeout):
            late = messages[0].content["fedrw"]["step"] == 2
            return [
                r for r in send(messages, timeout=0) if not late or r.metadata.src_node_id != 13
            ]

        grid.send_and_receive = without_c
        return grid

    grid = late_once(Grid())
    assert list(grid.count(allow_missing=True).missing) == [13]
    assert list(grid.contexts["c"].state) == ["fedrw.latest"]
    strict = late_once(Grid(pinned=False, allow_missing=False))
    strict.fails(fedrw.ProtocolError, "does not allow", allow_missing=True)


def test_a_node_whose_app_does_not_register():
    grid = Grid()
    grid.apps["b"] = ClientApp()
    grid.fails(fedrw.LinkError, "node 12: .*call register")


def test_counts_are_for_one_run_and_the_same_rows():
    grid = Grid()
    context = grid.contexts["a"]
    with pytest.raises(fedrw.InputError, match="no counts in this run"):
        flower.counts(context)
    grid.count()
    flower.counts(context).save("a.counts")
    assert fedrw.Counts.load("a.counts").total.tolist() == [3, 1, 3]
    assert b"secret" not in Path("a.counts").read_bytes()
    grid.rows["a"] = ROWS["a"][1:] + ROWS["a"][:1]
    with pytest.raises(fedrw.InputError, match="changed or reordered"):
        flower.counts(context)
    grid.rows["a"], context.run_id = ROWS["a"], 2
    with pytest.raises(fedrw.InputError, match="no counts in this run"):
        flower.counts(context)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"identity": "k"},
        {"identity": "k", "federation": "f", "trust_server": True},
        {"identity": "k", "federation": "f", "mode": "anonymous"},
    ],
)
def test_trust_must_be_explicit(options):
    with pytest.raises(fedrw.InputError, match="federation"):
        flower.register(ClientApp(), lambda _: [], **options)


@pytest.mark.parametrize("pinned", [True, False])
def test_near_matching_and_a_server_that_asks_for_stricter(pinned):
    def totals():
        return flower.counts(grid.contexts["a"]).total.tolist()

    flags, options = ["--match", "near", "--threshold", "0.7"], {"match": "near", "threshold": 0.7}
    grid = Grid(test_near.ROWS, pinned=pinned, flags=flags, **{} if pinned else options)
    for asked in {}, {"mode": "anonymous", "match": "near"}:
        grid.count(**asked)
        assert totals() == [5, 2, 5, 5]
    grid.count(match="normalized")
    assert totals() == [2, 1, 2, 1]
    Grid(pinned=False).fails(fedrw.ProtocolError, "or stricter", match="near")


def test_an_election_of_paragraphs_with_one_nodes_held_out_set():
    rows = {"a": ["one\ntwo", "three"], "b": ["two\nfour"], "c": ["four", "one"]}
    flags = ["--mode=anonymous", "--scheme=hard", "--unit=paragraph", "--min-length=1"]
    tests = {12: ["three", "five"]}
    grid = Grid(rows, flags=flags, held_out=lambda context: tests.get(context.node_id))
    assert grid.count().round_trips == 11
    kept = []
    for name, texts in rows.items():
        counts = flower.counts(grid.contexts[name])
        assert counts.leaked.tolist() == [True, False] * (name == "b")
        for text, weights in zip(texts, counts.span_weights("hard"), strict=True):
            kept += [line for line, weight in zip(text.split(), weights, strict=True) if weight]
    assert sorted(kept) == ["four", "one", "two"]


def test_near_hard_keeps_what_a_simulation_keeps():
    grid = Grid(test_near.ROWS, pinned=False, match="near", hashes=256)
    grid.count()
    for name, counts in fedrw.simulate(test_near.ROWS, match="near", hashes=256).items():
        found = flower.counts(grid.contexts[name])
        assert found.weights("hard").tolist() == counts.weights("hard").tolist()


def test_a_held_out_set_that_cannot_be_read_shows_the_server_no_row():
    grid = Grid(pinned=False, held_out=lambda context: {}["secret"])
    grid.fails(fedrw.InputError, "held_out gave KeyError; see the node's log$")


def test_the_victim_of_a_subtracted_tag_answers_the_server_as_any_other_node():
    grid = Grid({"a": ["x"], "b": ["x"], "c": ["y"]}, flags=["--mode=anonymous"], security="active")
    with subtracting_its_tags():
        assert grid.count().parties == grid.names
    assert flower.counts(grid.contexts["c"]).stats.security == "active"
    with pytest.raises(fedrw.ProtocolError, match="a party cheated"):
        flower.counts(grid.contexts["b"])


def test_a_client_that_needs_active_security_refuses_a_passive_peer():
    grid = Grid(security="active")
    pins = {"identity": "c.key", "federation": "federation.toml", "security": "passive"}
    grid.apps["c"] = ClientApp()
    flower.register(grid.apps["c"], lambda _: ROWS["c"], **pins)
    grid.fails(fedrw.ProtocolError, "disagree on security")


def test_the_server_cannot_force_passive_security_by_way_of_an_election():
    Grid(flags=["--scheme=hard"]).fails(fedrw.ProtocolError, "only passive", mode="anonymous")


STOCK_MODS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (mod, legacy_mods)
    for name in module.__all__
    if name != "make_ffn"
}


@pytest.mark.parametrize("name", STOCK_MODS)
def test_counting_with_each_stock_mod(name):
    stock = STOCK_MODS[name]
    grid = Grid(pinned=False, mods=[stock(1, 1, 1, 0.1) if isinstance(stock, type) else stock])
    grid.count()
    grid.check()
    assert grid.said("a", 0)["signature"] == b""  # A released server needs the empty fields.


def test_a_users_mod_still_sees_every_message():
    def refusing(message, context, call_next):
        seen.append(message.content["fedrw"]["step"])
        return call_next(message, context) if seen[-1] < 2 else Message(Error(7), reply_to=message)

    seen = []
    Grid(mods=[refusing]).fails(fedrw.LinkError, "error 7")
    assert set(seen) == {-1, 0, 1, 2}


@pytest.fixture
def on_disk(monkeypatch):
    monkeypatch.setattr(_state, "MAX_IN_CONTEXT", 300)
    monkeypatch.setattr(_state, "_PIECE", 1000)
    monkeypatch.setenv("FLWR_HOME", "home")


@pytest.mark.usefixtures("on_disk")
@pytest.mark.parametrize("options", [{"protocol": "vole"}, {"mode": "anonymous"}])
def test_large_state_is_encrypted_on_disk_and_removed(options):
    def look(name, fields):
        files.extend(path.read_bytes() for path in Path("home/scratch").glob("*/*"))

    grid, files = Grid(pinned=False, **options), []
    grid.tamper = look
    stale, recent = Path("home/scratch/fedrw-7-11"), Path("home/scratch/fedrw-8-11")
    for folder in stale, recent:
        folder.mkdir(parents=True)
    os.utime(stale, (0, 0))
    grid.count()
    grid.check()
    assert len(files) > 20
    assert not any(b"fedrw" in content for content in files)
    for *_, state, _ in grid.history:
        assert sum(len(repr(dict(record))) for record in state.values()) < 3000
    assert (stale.exists(), recent.exists()) == (False, True)
    assert len(list(Path("home/scratch").glob("*/*"))) <= 2 * 3  # The counts, and the last reply.
    grid.silent = {"c": 3}
    grid.fails(fedrw.LinkError, "did not answer")
    assert not Path("home/scratch/fedrw-1-11").exists()


@pytest.mark.usefixtures("on_disk")
@pytest.mark.parametrize("lost", ["context", "update", "file", "damaged"])
def test_a_lost_state_is_a_clear_error(lost):
    def lose(name, fields):
        if (name, fields["step"]) != ("c", 3):
            return
        if lost == "file":
            shutil.rmtree("node-13")
        for path in Path("node-13").glob("*/*") if lost == "damaged" else ():
            path.write_bytes(bytes(20) + path.read_bytes()[20:])
        if lost in ("context", "update"):
            grid.contexts["c"].state = grid.history[-3][2] if lost == "update" else RecordDict()

    grid = Grid(scratch=lambda context: f"node-{context.node_id}")
    grid.tamper = lose
    grid.fails(fedrw.LinkError, r"party c\): this client has lost the count's state")
    assert list(grid.count(allow_missing=True).missing) == [13]


def test_a_last_step_that_flower_dropped_is_a_clear_error():
    grid = Grid()
    grid.count()
    name, _, before, _ = grid.history[-1]
    grid.contexts[name].state = before
    with pytest.raises(fedrw.LinkError, match="lost the count's state"):
        flower.counts(grid.contexts[name])


@pytest.mark.usefixtures("on_disk")
def test_a_folder_that_cannot_be_written_names_the_option():
    Path("file").touch()
    Grid(scratch="file").fails(fedrw.InputError, "another folder as scratch=")
