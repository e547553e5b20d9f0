import contextlib
import gzip
import json
import math
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedrw._command import main
from tests.support import ROOT, plain_totals, read_jsonl, write_jsonl


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(Path("b.jsonl"), [{"text": "x"}, {"text": "y"}])


def simulate(*arguments):
    return main(["simulate", "--out", "out", *map(str, arguments)])


def counts(name):
    return [row["duplicate_count"] for row in read_jsonl(f"out/{name}.jsonl")]


def test_the_demo_files(capsys):
    paths = [ROOT / f"examples/data/{name}.jsonl" for name in "abc"]
    assert simulate(*paths) == 0
    sources = [read_jsonl(path) for path in paths]
    totals = plain_totals([[row["text"] for row in rows] for rows in sources])
    for name, rows, expected in zip("abc", sources, totals, strict=True):
        assert read_jsonl(f"out/{name}.jsonl") == [
            row | {"duplicate_count": n, "sample_weight": pytest.approx(1 / math.log(n + 1))}
            for row, n in zip(rows, expected, strict=True)
        ]
    effective = sum(math.log(2) / math.log(n + 1) for n in totals[0])
    heading, first, *_ = capsys.readouterr().out.splitlines()
    assert "effective rows" in heading
    assert first.split()[:6] == ["a", "8", "7", "2", "5", f"{effective:.1f}"]


def test_every_format_in_one_run(capsys):
    text = 'one, "two"\nthree'
    Path("my files").mkdir()
    Path("my files/c.csv").write_text('"id","text"\n007,"one, ""two""\nthree"\n2,x\n')
    Path("t.tsv.gz").write_bytes(gzip.compress(b"text\tn\nx\t1\n"))
    Path("j.json").write_text(json.dumps([{"text": text}], indent=1))
    Path("l.txt").write_text("x\ny\n")
    original = pa.table({"text": [text, None], "raw": [b"\xff", b""]})
    pq.write_table(original, "p.parquet")
    files = "my files/c.csv", "t.tsv.gz", "j.json", "l.txt", "p.parquet"
    assert simulate(*files, "--scheme", "inverse", "--json") == 0
    assert [counts(name) for name in "ctjl"] == [[3, 3], [3], [3], [3, 1]]
    assert read_jsonl("out/c.jsonl")[0].items() >= {"id": "007", "text": text}.items()
    written = pq.read_table("out/p.parquet")
    assert written.select(["text", "raw"]) == original
    assert written["sample_weight"].to_pylist() == pytest.approx([1 / 3, 0])
    printed = capsys.readouterr()
    assert json.loads(printed.out)["parties"][3]["held_elsewhere"] == 1
    assert "warning: p: 1 of 2 rows are missing or blank" in printed.err


def test_json_rows_are_written_as_they_came():
    row = '{"n":1.10,"big":12345678901234567890123,"s":"\\ud800 é","text":"x"'
    Path("a.jsonl").write_text(row + "}\n{ }\n", encoding="utf-8")
    Path("a.jsonl").chmod(0o600)
    assert simulate("a.jsonl", "b.jsonl", "--scheme", "inverse") == 0
    assert Path("out/a.jsonl").read_text(encoding="utf-8").splitlines() == [
        row + ', "duplicate_count": 2, "sample_weight": 0.5}',
        '{"duplicate_count": 0, "sample_weight": 0.0}',
    ]
    assert Path("out/a.jsonl").stat().st_mode & 0o777 == 0o600


def test_parquet_on_request_takes_the_types_of_all_rows():
    rows = [{"text": "x", "n": 1}] * 3000 + [{"text": "y", "n": 0.5, "late": ["z"]}]
    assert simulate(write_jsonl(Path("a.jsonl"), rows), "b.jsonl", "--parquet") == 0
    assert pq.read_table("out/a.parquet").to_pylist()[-1].items() >= rows[-1].items()


def test_several_columns_match_across_formats():
    Path("a.csv").write_text("Q,A\nx,1\nx,2\nx,\n")
    write_jsonl(Path("c.jsonl"), [{"a": 1, "q": "x"}, {"q": "x"}])
    assert simulate("a.csv", "c.jsonl", "--column", "q", "--column", "a") == 0
    assert counts("a") == [2, 1, 2]


def test_columns_pair_by_name_and_only_failing_that_by_order(capsys):
    Path("a.csv").write_text("q,a\nx,y\n")
    Path("c.csv").write_text("Q,A,p,r\nx,y,x,y\n")
    ours = "a.csv c.csv --column a=q --column a=a"
    assert simulate(*f"{ours} --column c=A --column c=Q".split()) == 0
    assert counts("a") == [2]
    assert "warning" not in capsys.readouterr().err
    assert simulate(*f"{ours} --column c=p --column c=r".split()) == 0
    assert counts("a") == [2]
    assert "paired in the order given" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        (["1001.0", "", "-7.0"], "whole numbers written as 1.0"),
        (["[{'role': 'user', 'content': 'a\nb'}]"], "records, which are only text"),
        (["1.0", "1.5"], ""),
        (["[1] A footnote"], ""),
    ],
)
def test_cells_that_lost_their_type_get_one_warning(capsys, cells, warning):
    Path("a.csv").write_text("n,text\n" + "".join(f'1,"{cell}"\n' for cell in cells))
    assert simulate("a.csv", "b.jsonl", "--report", "r.html") == 0
    printed = capsys.readouterr().err
    assert printed.count(f"a.csv: column 'text' holds {warning}") == bool(warning)
    assert cells[0] not in printed.replace("written as 1.0", "")


def test_that_warning_does_not_show_a_lone_name_which_may_be_a_row(capsys):
    Path("a.csv").write_text("secret\n7.0\n")
    assert simulate("a.csv", "b.jsonl") == 0
    printed = capsys.readouterr().err
    assert "whole numbers written as 1.0" in printed
    assert "secret" not in printed


def test_an_encoding_for_one_party():
    Path("a.txt").write_text("é\n", encoding="cp1252")
    Path("c.txt").write_text("É\n", encoding="utf-8")
    assert simulate("a.txt", "c.txt", "--encoding", "a=cp1252", "--match", "normalized") == 0
    assert counts("a") == [2]


def test_other_flags_for_one_party(capsys):
    Path("t.csv").write_text("Export\nid,Review\n1,x\n")
    Path("l.txt").write_text("x\ny\n")
    assert simulate("t.csv", "l.txt", "--skip-rows", "t=1", "--column", "t=review") == 0
    assert (counts("t"), counts("l")) == ([2], [2, 1])
    assert "warning" not in capsys.readouterr().err
    assert simulate("t.csv", "l.txt", "--skip-rows", "1", "--column", "t=review") == 0
    assert "--skip-rows applies to every file" in capsys.readouterr().err


def test_party_names():
    paths = ["n/train.jsonl", "s/train.jsonl", "site=1/d.jsonl", "e.json", "e.jsonl", "f.jsonl"]
    for path in paths:
        write_jsonl(Path(path), ["x"])
    assert simulate(*paths[:-1], "[red]z=f.jsonl") == 0
    names = {path.name.removesuffix(".jsonl") for path in Path("out").iterdir()}
    assert names == {"n-train", "s-train", "d", "e.json", "e.jsonl", "[red]z"}


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("", "no.jsonl b.jsonl", "no.jsonl: no such file"),
        ("", "b.jsonl", "b.jsonl: one party only"),
        ("", "http://me:secret@127.0.0.1/b.jsonl?sig=secret", "1/b.jsonl: one party only"),
        ("", "x=http://me:secret@127.0.0.1/b.jsonl?sig=secret", "1/b.jsonl: one party only"),
        ("", "=http://me:secret@127.0.0.1/b.jsonl?sig=secret b.jsonl", "1/b.jsonl: write NAME"),
        ("", "b.jsonl ./b.jsonl", "listed twice"),
        ("", "x=a.jsonl x=b.jsonl", "two parties are named x"),
        ("", "a.jsonl b.jsonl --out .", "a.jsonl: the output would overwrite an input"),
        ("", "a.jsonl b.jsonl --out a.jsonl", "must be a folder"),
        ("", "a.jsonl b.jsonl --out new.jsonl", "must be a folder"),
        ("", "a=. b.jsonl", "listed twice"),
        ("", "a.jsonl b.jsonl --drop --counts-only", "cannot go with --drop"),
        ("", "a.jsonl b.jsonl --out s3://bucket/out", "must be on this machine"),
        ("", "*.csv b.jsonl", "*.csv: there is no file with rows"),
        ('{"q": "x", "a": "y"}', "a.jsonl b.jsonl --column a=q,a", "repeat --column"),
        ("", "a.jsonl b.jsonl --scheme x", "--scheme"),
        ("", "a.jsonl b.jsonl --units x", "--units x; see fedrw simulate --help"),
        ("", "a.jsonl b.jsonl --encoding x", "--encoding x is unknown"),
        ("", "a.jsonl b.jsonl --encoding z=utf-8", "the parties are a, b"),
        ("", "a.jsonl b.jsonl --column body", "b.jsonl: no column 'body'"),
        ('"x"\n{"text": secret}', "b.jsonl a.jsonl", "a.jsonl, line 2: the row is not valid JSON"),
        ('"x"\n\n{"text": 7}', "b.jsonl a.jsonl", "a.jsonl, line 3: the value is of type int"),
        ('"x"\n{"sample_weight": 1}', "b.jsonl a.jsonl", "line 2: the output would overwrite"),
        ('{"text": "x", "n": 1}\n{"n": "secret"}', "b.jsonl a.jsonl --parquet", "no one Parquet"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(capsys, content, arguments, message):
    Path("a.jsonl").write_text(content)
    assert simulate(*arguments.split()) == 2
    printed = capsys.readouterr()
    (line,) = [x for x in printed.err.splitlines() if not x.startswith(("warning", "Compiling"))]
    assert message in line
    assert "secret" not in printed.err
    assert sorted(os.listdir()) == ["a.jsonl", "b.jsonl"]
    assert Path("a.jsonl").read_text() == content


def test_a_terminal_gets_a_bar_and_word_of_compiling(tmp_path):
    def on_terminal():
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "fedrw", "simulate", "a.jsonl", "b.jsonl", "--out", "out"]
        variables = os.environ | {"TERM": "xterm", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        shown = b""
        with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=variables) as process:
            os.close(theirs)
            with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
                while chunk := screen.read(4096):
                    shown += chunk
        assert process.returncode == 0
        return shown.decode()

    write_jsonl(Path("a.jsonl"), ["x"])
    first, second = on_terminal(), on_terminal()
    assert "Compiling" in first
    assert "Compiling" not in second
    for stage in "Reading", "Counting", "Writing":
        assert re.search(rf"{stage}.*100%.* 3 rows, [\d.,]+ (bytes|kB).*0:00.*left", second)
