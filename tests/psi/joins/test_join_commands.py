"""The joins from file to file."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fedrw
import psi
from tests.processes import Command, free_ports
from tests.support import read_jsonl, write_jsonl

OURS = [
    {"email": "Ann@x.org", "phone": "+1 (415) 555-0100"},
    {"email": "zed@x.org", "phone": "N/A"},
    {"email": "other@x.org", "phone": "14155550102"},
    {"email": "bob@x.org", "phone": "N/A"},
]
THEIRS = """email;phone;note;spend
bob@x.org;N/A;=1+1;-2.50
ann@x.org;(415) 555-0100;"a; ""b""\nc";10
eve@x.org;415.555.0102;;0.25
"""
EMAILS = "--column email --clean email"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("theirs.csv").write_text(THEIRS)
    write_jsonl(Path("ours.jsonl"), OURS)
    Path("ours.json").write_text(json.dumps(OURS, indent=1))
    Path("ours.csv").write_text(
        "\n".join(["email,phone", *(",".join(row.values()) for row in OURS)])
    )
    pq.write_table(pa.Table.from_pylist(OURS), "ours.parquet")


def rows_in(name):
    if name.endswith(".csv"):
        with open(name, newline="") as file:
            return list(csv.DictReader(file, delimiter=";" if "their" in name else ","))
    if name.endswith(".parquet"):
        return pq.read_table(name).to_pylist()
    return read_jsonl(name) if name.endswith(".jsonl") else json.loads(Path(name).read_text())


def match(sender, receiver):
    (port,) = free_ports(1)
    return (
        Command(f"psi listen {port} --plaintext --timeout 20 {sender}"),
        Command(f"psi connect {port} --plaintext --timeout 20 {receiver}"),
    )


def succeed(commands):
    return [command.succeeds() for command in commands]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet"])
def test_labels_become_columns_of_the_receivers_own_format(suffix):
    sender = f"theirs.csv {EMAILS} --label note --label spend"
    succeed(match(sender, f"ours.{suffix} {EMAILS} --out out.{suffix}"))
    assert rows_in(f"out.{suffix}") == [
        OURS[0] | {"peer_note": 'a; "b"\nc', "peer_spend": "10"},
        OURS[3] | {"peer_note": "'=1+1" if suffix == "csv" else "=1+1", "peer_spend": "-2.50"},
    ]


def test_labels_beside_plain_lines():
    Path("ours.txt").write_text("zed@x.org\nann@x.org")
    succeed(match("theirs.csv --column email --label note", "ours.txt --out out.txt"))
    assert Path("out.txt").read_text() == 'ann@x.org\ta; "b"\\nc\n'


def test_a_label_that_the_receivers_encoding_lacks_is_warned_of():
    Path("theirs.csv").write_text("email,city\nbob@x.org,Łódź\n")
    sender, receiver = f"theirs.csv {EMAILS} --label city", f"ours.csv {EMAILS} --out out.csv"
    assert "so they are escaped" in succeed(match(sender, f"{receiver} --encoding cp1252"))[1].err


def test_two_labels_for_one_key_are_named_by_their_lines():
    Path("theirs.csv").write_text(THEIRS + "bob@x.org;;other;1\n")
    command = Command("psi listen 0 theirs.csv --plaintext --column email --label note")
    assert command.wait() == 2
    assert "theirs.csv, line 2 and theirs.csv, line 6 have the same key" in command.err


def test_labels_from_a_served_index():
    for name in "ab":
        psi.Identity.generate(name).save(f"{name}.key")
    Command(f"psi index theirs.csv {EMAILS} --label spend --out i.index").succeeds()
    (port,) = free_ports(1)
    server = Command(f"psi serve {port} i.index --identity b.key --peer a.crt --limit 99")
    try:
        for _ in range(2):
            query = f"psi query {port} ours.jsonl {EMAILS} --identity a.key --peer b.crt"
            Command(f"{query} --cache c.index --out out.jsonl").succeeds()
            assert [row["peer_spend"] for row in read_jsonl("out.jsonl")] == ["10", "-2.50"]
    finally:
        server.signal(9)


def test_a_sum():
    sender, receiver = f"theirs.csv {EMAILS} --sum spend", f"ours.csv {EMAILS} --reveal sum"
    assert succeed(match(f"{sender} --scale 2", receiver))[1].out == "7.50\n"
    command = Command(f"psi listen 0 --plaintext {sender}")
    assert command.wait() == 2
    assert "theirs.csv, line 2: the value has more than 0 decimal places" in command.err


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet"])
def test_aligned_rows(suffix):
    Path("theirs").mkdir()
    Path("theirs/1.csv").write_text(THEIRS)
    Path("theirs/2.csv").write_text("email;phone;note;spend\nann@x.org;;;10\nzed@x.org;;;3")
    sender = f"theirs {EMAILS} --aligned --label spend --out their.csv"
    commands = succeed(match(sender, f"ours.{suffix} {EMAILS} --aligned --out out.{suffix}"))
    ours, theirs = rows_in(f"out.{suffix}"), rows_in("their.csv")
    assert [row["email"].lower() for row in ours] == [row["email"] for row in theirs]
    assert [row["peer_spend"] for row in ours] == [row["spend"] for row in theirs]
    assert len(ours) == 3
    assert "1 matching rows repeat an earlier row's key" in commands[0].err


def test_both_sides_must_ask_for_aligned_rows():
    flags = f"{EMAILS} --out out.csv"
    for command in match(f"theirs.csv {flags} --both", f"ours.csv {flags} --aligned"):
        assert (command.wait(), "disagree on --aligned" in command.err) == (3, True)


@pytest.mark.parametrize("more", ["", "--buckets 2"])
def test_any_key(more):
    flags = "--any --column email --column phone --missing n/a --clean email --clean phone"
    succeed(match(f"theirs.csv {flags}:US", f"ours.csv {flags} --out out.csv {more}"))
    assert [(row["email"], row["matched_by"]) for row in rows_in("out.csv")] == [
        ("Ann@x.org", "email, phone"),
        ("other@x.org", "phone"),
        ("bob@x.org", "email"),
    ]


@pytest.mark.parametrize("more", ["", "--buckets 2"])
def test_the_warnings(more):
    Path("ours.csv").write_text("email,phone\nN/A,N/A\nx,4.15555E+09\n")
    Path("theirs.csv").write_text("email,phone\nN/A,N/A\n")
    sender = "theirs.csv --column phone --column email"
    said = succeed(match(sender, f"ours.csv --column email --column phone --out o.csv {more}"))[
        1
    ].err
    for warning in "look like placeholders", "a spreadsheet has dropped", "in another order":
        assert said.count(warning) == 1


def test_three_parties_over_their_links(federation):
    federation.join("c")
    flags = {"a": "", "b": "--out out.jsonl --json", "c": ""}
    line = "fedrw intersect {0}.jsonl --identity {0}.key --first b {1}"
    commands = succeed([Command(line.format(*both)) for both in flags.items()])
    common = set.intersection(*map(set, federation.rows.values()))
    assert read_jsonl("out.jsonl") == [row for row in federation.rows["b"] if row in common]
    assert json.loads(commands[1].out)["size"] == len(common) > 0

    def intersect(name):
        files = {"federation": "federation.toml", "identity": f"{name}.key"}
        return fedrw.intersect(federation.rows[name], **files)

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(intersect, "abc")
    assert (set(first.items), others) == (common, [None, None])


def test_a_party_in_python_meets_commands_whose_key_has_two_columns(federation):
    federation.join("c")
    Path("b.csv").write_text("first,last\nann,lee\nbob,ray\neve,lee\n")
    Path("c.csv").write_text("first,last\neve,lee\nann,ray\nbob,ray\n")
    line = "fedrw intersect {0}.csv --identity {0}.key --column first --column last"
    commands = [Command(line.format(name)) for name in "bc"]
    ours = [("ann", "lee"), ("bob", "ray"), ("ray", "bob")]
    files = {"federation": "federation.toml", "identity": "a.key"}
    assert fedrw.intersect(ours, context=b"2 columns", **files).items == [("bob", "ray")]
    succeed(commands)


def test_three_parties_that_cannot_run(federation):
    federation.join("c")
    flags = {"a": "--out out.jsonl", "b": "--second c", "c": ""}
    line = "fedrw intersect {0}.jsonl --identity {0}.key --timeout 5 {1}"
    commands = [Command(line.format(*both)) for both in flags.items()]
    assert [command.wait() for command in commands] == [3] * 3
    assert all("disagree on parties" in command.err for command in commands)
    federation.publish("--security", "active")
    command = Command(line.format("c", ""))
    assert (command.wait(), "security='active' cannot go" in command.err) == (2, True)
