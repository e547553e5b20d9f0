import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import free_ports
from tests.support import ROOT, plain_totals, read_jsonl

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_the_snippets_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, code in enumerate(snippets(page), 1):
        exec(compile(code, f"{page.name}, snippet {number}", "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_commands_between_machines_run_as_written(tmp_path):
    page = (ROOT / "docs/network.md").read_text(encoding="utf-8")
    script = "wait\n".join([*re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S), ""])
    for written, free in zip(("7000", "7001", "7002"), free_ports(3), strict=True):
        script = re.sub(rf"\b{written}\b", str(free), script)
    shutil.copytree(ROOT / "examples/data", tmp_path, dirs_exist_ok=True)
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=os.environ | path, check=True, timeout=90
    )
    texts = [[row["text"] for row in read_jsonl(tmp_path / f"{name}.jsonl")] for name in "abc"]
    written = [read_jsonl(tmp_path / f"weighted-{name}.jsonl") for name in "abc"]
    assert [[row["duplicate_count"] for row in rows] for rows in written] == plain_totals(texts)
    common = [row["text"] for row in read_jsonl(tmp_path / "common.jsonl")]
    assert common == [text for text in texts[1] if text in texts[0]]
