"""The real executors behind a stand-in for FLARE's runner, and the job that `add_count` makes."""

import json
import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from nvflare.apis.event_type import EventType
from nvflare.apis.shareable import Shareable
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.job_config.api import FedJob
from nvflare.job_config.script_runner import ScriptRunner

import fedrw
from fl_plugins import nvflare
from fl_plugins._relay import Proposal
from fl_plugins.nvflare import _exchange, _server
from tests.fl_plugins.nvflare import sites
from tests.support import plain_totals, write_jsonl


class Runner:
    def __init__(self, folder, rows=sites.ROWS, **options):
        self.local, self.folder = sites.write_sites(folder / "local", rows, **options), folder
        self.executors = {name: nvflare.CountExecutor() for name in rows}
        self.tamper = lambda name, task: None
        for name in rows:
            (folder / name).mkdir(exist_ok=True)

    def context(self, name):
        workspace = SimpleNamespace(
            get_site_config_dir=lambda: str(self.local),
            get_run_dir=lambda job: str(self.folder / name),
        )
        return SimpleNamespace(
            get_workspace=lambda: workspace,
            get_job_id=lambda: "job",
            get_identity_name=lambda: name,
            get_prop=lambda key: "train",
        )

    def trip(self, requests, seconds):
        results = {}
        for name, fields in requests.items():
            self.tamper(name, task := _exchange.content(fields))
            results[name] = self.executors[name].execute("", task, self.context(name), None)
        return lambda name: _server._received(results[name])

    def count(self, allow_missing=False, mode=None):
        proposal = Proposal(len(self.executors), 0, allow_missing, mode, None)
        return proposal.carry_out(self.executors.keys, self.trip, wait=False)

    def fire(self, name, event):
        self.executors[name].handle_event(event, self.context(name))

    def counts(self, name):
        with mock.patch.dict(os.environ), mock.patch("nvflare.client.get_job_id"):
            self.fire(name, EventType.ABOUT_TO_START_RUN)
            return nvflare.counts()


def test_a_sites_file_chooses_its_columns_its_test_rows_and_its_settings(tmp_path):
    policy = 'data = "{site}.csv"\ncolumn = "note"\nheld_out = "test.csv"\ndelimiter = ";"\n'
    runner = Runner(tmp_path, policy=policy + 'trust_server = true\nmatch = "normalized"\n')
    for name, texts in {**sites.ROWS, "test": ["Secret 2"]}.items():
        (runner.local / f"{name}.csv").write_text("id;note\n" + "".join(f"1;{t}\n" for t in texts))
    assert runner.count(mode="anonymous").parties == {name: name for name in sites.ROWS}
    found = [runner.counts(name) for name in sites.ROWS]
    assert [own.total.tolist() for own in found] == plain_totals(list(sites.ROWS.values()))
    assert found[0].held_out.tolist() == [False, True, False]
    assert found[0].by_peer is None
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.glob("site-*/*"))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (None, r"fedrw\.toml: No such file"),
        ("data = ", r"fedrw\.toml: Invalid value"),
        ('identity = "a.key"', "must name the site's rows"),
        ("data = 3", "data must be a path"),
        ('data = "x"', "pass identity= and federation="),
        (sites.PINNED + 'colum = "text"', "unknown key 'colum'"),
        (sites.PINNED + 'mode = "anonymous"', "settings come from that file"),
        (sites.PINNED + 'column = "note"', "no column 'note'"),
        (sites.PINNED + 'allow_missing = "no"', "allow_missing must be"),
        ('data = "x"\ntrust_server = true\nname = 3', "name must be"),
    ],
)
def test_a_fault_in_the_sites_file_reaches_the_server_and_the_script(tmp_path, policy, message):
    runner = Runner(tmp_path, policy=policy or "")
    if policy is None:
        (runner.local / "fedrw.toml").unlink()
    with pytest.raises(fedrw.InputError, match=f"node site-1: .*{message}"):
        runner.count()
    with pytest.raises(fedrw.InputError, match=f"this site has no counts: .*{message}"):
        runner.counts("site-1")


def test_a_site_refuses_a_peer_with_too_few_rows(tmp_path):
    runner = Runner(tmp_path, policy=sites.PINNED + "min_peer_items = 2")
    with pytest.raises(fedrw.ProtocolError, match=r"site-3: .* has 1 distinct items"):
        runner.count()
    with pytest.raises(fedrw.InputError, match="this site has no counts"):
        runner.counts("site-1")


def test_a_site_that_was_restarted_and_left_out_cannot_train(tmp_path):
    def restart(name, task):
        if (name, task["fedrw"]["step"]) == ("site-3", 3):
            runner.executors[name] = nvflare.CountExecutor()

    runner = Runner(tmp_path)
    runner.tamper = restart
    assert "lost the count's state" in runner.count(allow_missing=True).missing["site-3"]
    with pytest.raises(fedrw.InputError, match="lost the count's state"):
        runner.counts("site-3")
    with pytest.warns(UserWarning, match="leave out site-3"):
        assert runner.counts("site-2").total.tolist() == [3, 1]


@pytest.mark.parametrize(
    ("event", "message"),
    [(EventType.ABOUT_TO_END_RUN, "ended before"), (EventType.BEFORE_TASK_EXECUTION, "went on")],
)
def test_a_script_never_waits_for_a_count_that_will_not_come(tmp_path, event, message):
    runner = Runner(tmp_path)
    runner.fire("site-1", event)
    with pytest.raises(fedrw.InputError, match=message):
        runner.counts("site-1")
    runner.count()
    runner.fire("site-2", event)
    assert runner.counts("site-2").total.tolist() == [3, 2]
    write_jsonl(runner.local / "site-2.jsonl", [{"text": "other"}, {"text": "rows"}])
    with pytest.raises(fedrw.InputError, match="changed or reordered"):
        runner.counts("site-2")


def test_a_script_that_asks_too_early_or_in_a_job_without_a_count(tmp_path):
    with pytest.raises(fedrw.InputError, match="add_count"):
        nvflare.counts()
    with mock.patch.dict(os.environ):
        Runner(tmp_path).fire("site-1", EventType.ABOUT_TO_START_RUN)
        with pytest.raises(fedrw.InputError, match=r"flare\.init"):
            nvflare.counts()


def test_a_result_that_is_not_ours():
    with pytest.raises(fedrw.ProtocolError, match="not one of fedrw's"):
        _server._received(Shareable())
    (failed := Shareable()).set_return_code("TASK_UNKNOWN")
    with pytest.raises(fedrw.LinkError, match="has a CountExecutor"):
        _server._received(failed)


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf"), "3", None])
def test_a_weight_that_flare_would_take_as_one_is_refused(weight):
    with pytest.raises(fedrw.InputError, match="positive number"):
        nvflare.meta(weight)


def test_an_exported_job_counts_first_and_carries_none_of_our_source(tmp_path):
    job = FedJob("plain")
    job.to_server(FedAvg(num_clients=2, num_rounds=1))
    with pytest.raises(fedrw.InputError, match="no client app yet"):
        nvflare.add_count(job, parties=2)
    for site in "north", "south":
        job.to(ScriptRunner(str(Path(sites.__file__).with_name("script.py"))), site)
    assert nvflare.add_count(job, parties=2, mode="anonymous") is job
    with pytest.raises(fedrw.InputError, match="already has a count"):
        nvflare.add_count(job, parties=2)
    job.export_job(str(tmp_path))
    first, second = json.loads(next(tmp_path.glob("**/*server.json")).read_text())["workflows"]
    assert first["path"] == "fl_plugins.nvflare._server.CountController"
    assert first["args"] == {"parties": 2, "mode": "anonymous"}
    assert second["path"].endswith("FedAvg")
    ours = {"path": "fl_plugins.nvflare._client.CountExecutor", "args": {}}
    configs = [json.loads(path.read_text()) for path in tmp_path.glob("**/*client.json")]
    assert [c["executors"][-1] for c in configs] == [
        {"tasks": ["fedrw_count"], "executor": ours}
    ] * 2
    assert {path.name for path in tmp_path.glob("**/*.py")} == {"script.py"}


@pytest.mark.parametrize(("job", "parties"), [("job", 2), (FedJob(), 1)])
def test_add_count_checks_its_arguments(job, parties):
    with pytest.raises(fedrw.InputError, match=r"Recipe or FedJob|parties must"):
        nvflare.add_count(job, parties=parties)
