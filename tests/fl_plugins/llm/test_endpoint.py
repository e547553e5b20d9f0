import json
import math
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import fedrw
from fl_plugins import fedicl, fedone, llm
from tests.fl_plugins import toys
from tests.processes import free_ports


def completion(text, *positions):
    def entry(token, chance):
        return {"token": token, "logprob": math.log(chance), "bytes": None}

    content = [
        entry(*next(iter(at.items()))) | {"top_logprobs": [entry(*pair) for pair in at.items()]}
        for at in positions
    ]
    choice = {"message": {"content": text}, "logprobs": {"content": content} if content else None}
    return {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}


GOOD = completion("good", {"good": 0.6, " Bad": 0.2, "Good": 0.1, "the": 0.05})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(
            body
            | {"key": self.headers["Authorization"], "all": str(self.headers), "path": self.path}
        )
        reply = self.server.reply(body["messages"][0]["content"], body)
        status, content = reply if isinstance(reply, tuple) else (200, reply)
        if status != 200 and isinstance(content, str):
            content = {"error": {"message": content}}
        data = json.dumps(content).encode()
        self.send_response(status)
        for header in (
            ("Content-Type", "application/json"),
            ("Retry-After-Ms", "1"),
            ("Location", "/x"),
        ):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def stub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.seen, server.reply, server.handle_error = [], lambda *_: GOOD, lambda *_: None
        server.model = lambda tail="", **options: llm.Endpoint("m", base_url=url + tail, **options)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_scores_come_from_the_log_probabilities(stub, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for another host")
    model = stub.model()
    np.testing.assert_allclose(
        np.exp(model.score(["a"], ["bad", "good", "so-so"])), [[0.2, 0.7, 0.005]]
    )
    assert (model.logprobs, model.usage) == (True, llm.Usage(1, 1, 7, 2))
    assert (stub.seen[0]["key"], stub.seen[0]["temperature"]) == ("Bearer none", 0)


@pytest.mark.parametrize(
    ("positions", "chances"),
    [
        (
            [{"\n": 1}, {"very": 0.8, "no": 0.2}, {" good": 0.75, " bad": 0.25}],
            [0.6, 0.2, 0.1, 0.1],
        ),
        ([{"no": 0.5, "very": 0.5}, {".": 0.9, "ne": 0.1}], [0.25, 0.25, 0.45, 0.05]),
        ([{"no": 0.5, "very": 0.5}], [0.25, 0.25, 0.5, 0.005]),
        ([{"It": 0.9, "no": 0.1}, {" is": 1}, {" very bad": 1}], [0.0025, 0.99, 0.0025, 0.0025]),
    ],
)
@pytest.mark.filterwarnings("ignore:some replies do not start")
def test_labels_of_several_tokens(stub, positions, chances):
    stub.reply = lambda *_: completion("".join(next(iter(at)) for at in positions), *positions)
    scores = stub.model().score(["a"], ["very good", "very bad", "no", "none"])
    np.testing.assert_allclose(np.exp(scores), [chances])


@pytest.mark.parametrize("refuses", [False, True])
def test_without_log_probabilities_it_scores_by_the_answer_and_says_so(stub, refuses):
    def reply(text, body):
        if refuses and "logprobs" in body:
            return 400, "logprobs are not supported"
        return completion(text.split("\n")[-1])

    stub.reply, model = reply, stub.model()
    with pytest.warns(UserWarning, match="no log-probabilities"):
        scores = model.score(["Not good, I think.", "goodness! GOOD"], ["good", "not good"])
    assert (scores.argmax(1).tolist(), model.logprobs) == ([1, 0], False)
    with pytest.warns(UserWarning, match="name none of the choices"):
        assert np.ptp(model.score(["Sorry"], toys.LABELS)) == 0


@pytest.mark.parametrize(
    ("trouble", "message"), [(429, "HTTP 429"), (500, "HTTP 500"), (0, "in time")]
)
def test_trouble_is_retried_and_counted_and_then_reported(stub, trouble, message):
    def reply(text, _):
        if len(stub.seen) == 2:
            return GOOD
        return (trouble, text) if trouble else time.sleep(1.5)

    stub.reply, model = reply, stub.model(retries=1, timeout=1, api_key="secret key")
    assert model.generate(["a"]) == ["good"]
    assert model.usage == llm.Usage(1, 2, 7, 2)
    prompts = ["secret row"]
    with pytest.raises(fedrw.LinkError, match=message) as raised:
        model.generate(prompts)
    assert model.usage.requests == len(stub.seen) == 4
    assert "secret" not in "".join(traceback.format_exception(raised.value)) + repr(model)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((401, ""), "api_key"),
        ((404, ""), "base_url"),
        ((307, ""), "307; redirects"),
        ((402, ""), "402; see its log"),
        ({}, "not a chat"),
        ("x", "not a chat"),
    ],
)
def test_what_is_not_retried(stub, reply, message):
    stub.reply = lambda *_: reply
    with pytest.raises(fedrw.LinkError, match=message):
        stub.model().generate(["a"])
    assert len(stub.seen) == 1


def test_a_reply_that_only_begins_like_a_choice_is_read_as_text(stub):
    positions = [{"The": 0.9, "cinema": 0.1}, {" answer": 1}, {": cinema": 1}]
    stub.reply = lambda *_: completion("The answer: cinema", *positions)
    with pytest.warns(UserWarning, match="do not start with a choice"):
        assert stub.model().score(["a"], ["theatre", "cinema"]).argmax() == 1


def test_a_models_thinking_is_not_its_answer(stub):
    positions = [{"<think>": 1}, {"bad?": 1}, {"</think>": 1}, {"\n": 1}, {"good": 0.8, "bad": 0.2}]
    stub.reply = lambda *_: completion("<think>bad?</think>\ngood", *positions)
    model = stub.model(reasoning_tokens=500, extra_body={"effort": "low"})
    np.testing.assert_allclose(np.exp(model.score(["a"], toys.LABELS)), [[0.2, 0.8]])
    assert (stub.seen[0]["max_tokens"], stub.seen[0]["effort"]) == (510, "low")
    assert model.generate(["a"]) == ["good"]
    stub.reply = lambda *_: completion("<think>bad, or", *positions[:2])
    with pytest.warns(UserWarning, match="reasoning_tokens"):
        assert np.ptp(model.score(["a"], toys.LABELS)) == 0


def test_it_adapts_to_what_a_server_refuses_and_not_to_a_quoted_row(stub):
    def reply(text, body):
        if "max_tokens" in body:
            return 400, "Use 'max_completion_tokens' instead."
        if body["top_logprobs"] > 5:
            return 422, "top_logprobs must be at most 5"
        return (400, f"refused: {text}") if "long" in text else GOOD

    stub.reply, model = reply, stub.model()
    assert np.exp(model.score(["a"], toys.LABELS)) == pytest.approx(np.array([[0.2, 0.7]]))
    with pytest.raises(fedrw.LinkError, match="400"):
        model.score(["logprobs are too long"], toys.LABELS)
    assert len(stub.seen) == 4


def test_only_the_given_key_is_sent_and_it_is_not_logged(stub, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: other\nX-Key: other")
    monkeypatch.setenv("OPENAI_ORG_ID", "other")
    caplog.set_level("DEBUG")
    stub.model(api_key="secret\n").generate(["a"])
    assert stub.seen[0]["key"] == "Bearer secret"
    assert "other" not in stub.seen[0]["all"]
    assert "secret" not in caplog.text
    with pytest.raises(fedrw.InputError, match="ASCII"):
        stub.model(api_key="sécret")


def test_a_checkpoint_is_for_one_address(stub, tmp_path):
    llm.Meter(stub.model(), checkpoint=tmp_path / "answers").generate(["a"])
    with pytest.raises(fedrw.InputError, match="other rows, settings or models"):
        llm.Meter(llm.Endpoint("m", base_url="http://127.0.0.1:1"), checkpoint=tmp_path / "answers")


def test_there_is_no_default_address(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
    with pytest.raises(fedrw.InputError, match="base_url"):
        llm.Endpoint("m", base_url=None)


def test_concurrency_is_bounded_and_answers_keep_their_order(stub):
    together, inside, most = threading.Barrier(3, timeout=20), set(), []

    def reply(text, _):
        inside.add(text)
        together.wait()
        most.append(len(inside))
        together.wait()
        inside.remove(text)
        return completion(text)

    stub.reply, prompts = reply, list("abcdefghi")
    assert stub.model(concurrency=3, retries=0).generate(prompts) == prompts
    assert max(most) == 3


@pytest.mark.parametrize(
    "complaint",
    [
        "over the context length",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
    ],
)
def test_a_prompt_that_is_too_long_is_shortened(stub, complaint):
    stub.reply = lambda text, _: (400, complaint) if len(text) > 300 else GOOD
    rows = [{"text": "x" * 1000, "label": "bad"}]
    with pytest.warns(UserWarning, match="too long.*max_new_tokens"):
        fedone.tune(
            [rows], stub.model(concurrency=1), **toys.TASK, prompt_length=2, rounds=1, samples=2
        )
    sent = stub.seen[-1]["messages"][0]["content"].split("\n")[-1]
    assert (sent[3:8], sent[-8:], 150 < len(sent) < 300) == (" | xx", "x It was", True)


@pytest.mark.parametrize("failure", [fedrw.LinkError, KeyboardInterrupt])
def test_answers_before_a_failure_are_not_paid_for_again(stub, tmp_path, failure, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def reply(text, _):
        if len(stub.seen) != 3:
            return completion(text)
        if failure is KeyboardInterrupt:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return 500, ""

    def ask():
        meter = llm.Meter(stub.model(concurrency=1, retries=0), checkpoint=tmp_path / "answers")
        return meter.generate(list("abcd")), meter.usage

    stub.reply = reply
    with pytest.raises(failure):
        ask()
    assert ask() == (list("abcd"), llm.Usage(4, 5, 28, 8))
    assert [body["messages"][0]["content"] for body in stub.seen] == list("abccd")


def test_a_model_around_an_endpoint_is_not_credited_with_the_endpoints_answers(stub):
    class Backwards:
        def generate(self, prompts):
            return stub.model(concurrency=1, retries=0).generate(prompts[::-1])[::-1]

    stub.reply = lambda text, _: (500, "") if len(stub.seen) == 3 else completion(text)
    meter = llm.Meter(Backwards())
    with pytest.raises(fedrw.LinkError):
        meter.generate(list("abcd"))
    assert meter.generate(list("abcd")) == list("abcd")


@pytest.mark.parametrize("tail", ["", "/chat/completions", "/chat/completions/"])
def test_an_azure_address_keeps_its_query_and_gets_its_key(stub, tail):
    stub.model(f"/deployments/m{tail}?api-version=2024-10-21", api_key="secret").generate(["a"])
    stub.model(api_key="secret").generate(["a"])
    azure, other = stub.seen
    assert azure["path"] == "/v1/deployments/m/chat/completions?api-version=2024-10-21"
    assert ("api-key: secret" in azure["all"], "api-key" in other["all"]) == (True, False)


BLOCKED = {
    "code": "content_filter",
    "param": "prompt",
    "message": "It was filtered.",
    "status": 400,
}


@pytest.mark.parametrize(
    ("reply", "warning"),
    [
        ((400, {"error": BLOCKED}), "content filter"),
        ({"choices": [{"finish_reason": "content_filter", "message": {}}]}, "content filter"),
        ({"choices": [{"message": {"content": None, "refusal": "No."}}]}, "refused some"),
        ({"choices": [{"finish_reason": "length", "message": {"content": None}}]}, "reasoning_tok"),
    ],
)
def test_a_prompt_without_an_answer_warns_and_the_others_go_on(stub, reply, warning):
    stub.reply = lambda text, _: reply if text.endswith("rude") else GOOD
    with pytest.warns(UserWarning, match=warning):
        assert stub.model().generate(["kind", "rude"]) == ["good", ""]
    with pytest.warns(UserWarning, match=warning):
        scores = stub.model().score(["rude", "kind"], toys.LABELS)
    np.testing.assert_allclose(np.exp(scores), [[0.5, 0.5], [0.2, 0.7]])


@pytest.mark.filterwarnings("ignore:the endpoint's content filter")
def test_a_blocked_prompt_is_noticed_under_a_budget_in_a_checkpoint_and_in_a_prediction(
    stub, tmp_path
):
    stub.reply = lambda text, _: (400, {"error": BLOCKED}) if "rude" in text else GOOD
    options = {"budget": llm.Budget(tokens=100), "checkpoint": tmp_path / "answers"}
    meter = llm.Meter(model := stub.model(), **options)
    assert [meter.generate([text]) for text in ("rude", "kind")] == [[""], ["good"]]
    meter.score(["rude", "kind"], toys.LABELS)
    with pytest.warns(UserWarning, match="2 of the 4 prompts in .* got no answer"):
        llm.Meter(model, **options)
    tuned = fedone.tune(toys.clients(), toys.Hashing(), **toys.TASK, rounds=1)
    with pytest.warns(UserWarning, match=r"no label for 1 of the texts.* \[1\]"):
        assert tuned.predict(model, ["kind", "rude"]) == ["good", "bad"]


def test_a_budget_of_tokens_needs_a_server_that_reports_them(stub):
    stub.reply = lambda *_: GOOD | {"usage": None}
    with pytest.raises(fedrw.InputError, match="reports no tokens"):
        llm.Meter(stub.model(), budget=llm.Budget(tokens=100)).generate(["a"])


def test_a_reply_that_is_cut_off_and_choices_that_read_alike_give_warnings(stub):
    stub.reply = lambda *_: {"choices": [GOOD["choices"][0] | {"finish_reason": "length"}]}
    assert stub.model().score(["a"], toys.LABELS).argmax() == 1
    with pytest.warns(UserWarning, match="cut off"):
        assert stub.model().generate(["a"]) == ["good"]
    with pytest.warns(UserWarning, match="differ only in case"):
        assert np.ptp(stub.model().score(["a"], ["good", "GOOD"])) == 0


def test_more_fields_must_be_a_dict(stub):
    with pytest.raises(fedrw.InputError, match="extra_body"):
        stub.model(extra_body='{"a": 1}')


def test_a_reasoning_model_that_refuses_one_field_after_another(stub):
    def reply(_, body):
        if "max_tokens" in body:
            return 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        if "temperature" in body:
            return 400, "Unsupported value: 'temperature' does not support 0 with this model."
        if "logprobs" in body:  # Gemini's spelling, and its list of errors.
            return 400, [{"error": {"code": 400, "message": "Logprobs is not enabled for m"}}]
        return completion("good")

    stub.reply, model = reply, stub.model()
    with pytest.warns(UserWarning, match="temperature 0|no log-probabilities") as caught:
        assert model.score(list("abcdefgh"), toys.LABELS).argmax(1).tolist() == [1] * 8
    assert len(caught) == 2
    stub.reply = lambda *_: (400, "temperature and logprobs are wrong")
    with pytest.raises(fedrw.LinkError, match="400"):
        model.score(["a"], toys.LABELS)


@pytest.mark.parametrize("end", ["<|im_end|>", "</s>", "<end_of_turn>", "", "\n"])
@pytest.mark.parametrize("written", ["1", "10"])
def test_the_end_of_a_turn_counts_for_the_shorter_choice(stub, end, written):
    second = {"0": 0.55, end: 0.45} if written == "10" else {end: 0.45, "0": 0.55}
    stub.reply = lambda *_: completion(written, {"1": 0.8, "2": 0.2}, second)
    scores = stub.model().score(["a"], ["1", "2", "10"])
    np.testing.assert_allclose(np.exp(scores), [[0.36, 0.2, 0.44]])


@pytest.mark.parametrize(
    ("context", "kept", "words"), [(512, 512, 600), (512, 258, 520), (300, 300, 900), (513, 0, 512)]
)
def test_a_prompt_that_the_server_cuts_in_silence_is_shortened_by_us(stub, context, kept, words):
    def reply(text, _):
        tokens = text.split() if len(text.split()) <= context else text.split()[-kept:]
        usage = {"prompt_tokens": len(tokens), "completion_tokens": 1}
        return completion(f"{tokens[0]} {tokens[-1]}") | {"usage": usage}

    stub.reply, model, prompt = reply, stub.model(), f"first {'word ' * (words - 2)}last"
    with pytest.warns(UserWarning, match="cuts long") if kept else warnings.catch_warnings():
        assert model.generate([prompt]) == ["first last"]
    assert model.usage.queries == 1
    assert (stub.seen[-1]["messages"][0]["content"].count("word") == words - 2) == (not kept)


@pytest.mark.filterwarnings("ignore:some replies", "ignore:no client answered")
@pytest.mark.slow
def test_both_methods_through_a_real_server(tmp_path):
    name, (port,) = "HuggingFaceTB/SmolLM2-135M-Instruct", free_ports(1)
    command = [Path(sys.executable).with_name("transformers"), "serve", name, "--device", "cpu"]
    model = llm.Endpoint(name, base_url=f"http://127.0.0.1:{port}/v1", retries=0, max_new_tokens=8)
    with open(tmp_path / "log", "w") as log:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)], stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + 300
        while True:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            assert server.poll() is None, (tmp_path / "log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.2)
        rows = [{"text": "What is the capital of Italy?", "label": "Rome"}]
        found = fedicl.answer(["What is the capital of France?"], [rows], model, variant="gt")
        assert "Paris" in found.answers[0]
        task = {
            "template": "{prompt} {text}",
            "labels": ["Oslo", "Rome"],
            "candidates": ["Hi.", "Quick:"],
        }
        with pytest.warns(UserWarning, match="no log-probabilities"):
            tuned = fedone.tune([rows], model, **task, prompt_length=1, rounds=1)
        assert (tuned.usage.queries, tuned.usage + found.usage) == (
            2,
            model.usage + llm.Usage(reused=18),
        )
        assert tuned.usage.prompt_tokens > 20
    finally:
        server.kill()
        server.wait()
