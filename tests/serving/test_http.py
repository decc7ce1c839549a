"""`hf-structured serve`."""

import json
import logging
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import InferenceClient

import hf_structured as hs
from hf_structured.serving import server
from tests import lookup, tiny
from tests.commands import mistake_of
from tests.serving.models import TEXTS, approximately, randomised
from tests.serving.servers import command, metric, opened, served, until

MODELS = {
    "span-classification": lambda: randomised(make=tiny.span_model),
    "text-classification": lambda: randomised(make=tiny.classifier),
    "translation": tiny.seq2seq,
    "text-generation": tiny.causal,
}
BAD_BODIES = [
    b"",
    b"ann",
    b"\xff\xfe",
    b"[" * 100_000,
    b'{"inputs": "\\ud83d"}',
    b'{"inputs": "a", "parameters": {"threshold": NaN}}',
    *(json.dumps({"inputs": inputs}).encode() for inputs in (None, 5, [5], ["a"] * 257, {"input_ids": [1]})),
    b'{"inputs": "a", "stream": true}',
    *(
        json.dumps({"inputs": "a " * 30_000 if "top_k" in options else "a", "parameters": options}).encode()
        for options in (
            *({name: "x"} for name in ("model", "tokenizer", "chat_template", "device", "batch_size")),
            *({"mbr": "os:getcwd"}, {"top_k": 100}, {"num_beams": 17}, {"max_new_tokens": 10**9}, {"threshold": 2}),
            *({"aggregation_strategy": "all"}, {"generate_parameters": {"mbr": "os:getcwd"}}),
        )
    ),
]
ODD_INPUTS = ["", " ", "\0", [], [[]], [""], [["a"]], "a " * 500, {"text": "", "text_pair": "a"}]
ODD_INPUTS += [[{"role": role, "content": ""}] for role in ("user", "assistant", "tool", "")]
ODD_OPTIONS = [{}, {"top_k": None}, {"top_k": 100}, {"is_split_into_words": True}, {"threshold": 0}, {"mbr": "bleu"}]
ODD_OPTIONS += [{"min_new_tokens": 9, "max_new_tokens": 1}, {"return_full_text": True}, {"threshold": True}]


def post(client, inputs, **parameters):
    return client.post("/", json={"inputs": inputs, "parameters": parameters})


def hub_client(client):
    return InferenceClient(str(client.base_url), token="unused")


class Gate:
    """Holds the model at each batch that has the text "hold", and records all batches."""

    def __init__(self):
        self.batches, self.is_held, self.is_open = [], threading.Event(), threading.Event()

    def __call__(self, inputs):
        self.batches.append(inputs)
        if any(text[:4] == "hold" for text in inputs if isinstance(text, str)):
            self.is_held.set()
            assert self.is_open.wait(60)


@pytest.fixture
def gated(tagger):
    with served(tagger[1], before=(gate := Gate())) as client, ThreadPoolExecutor(20) as pool:
        yield client, gate, pool
        gate.is_open.set()


@pytest.mark.parametrize("which", [0, 1], ids=["checkpoint", "export"])
def test_a_taggers_answers_are_the_pipelines(tagger, which):
    pipe = hs.pipeline("ner", tagger[which])
    with served(tagger[which]) as client:
        for inputs, options in [
            (TEXTS, {}),
            (TEXTS[0], {"top_k": 2}),
            (["bob", "lee"], {"is_split_into_words": True, "aggregation_strategy": "none"}),
            ([["bob"], ["rome", "a"]], {"is_split_into_words": True, "threshold": 0.1}),
        ]:
            assert post(client, inputs, **options).json() == approximately(pipe(inputs, **options))
        assert post(client, "bob lee", is_split_into_words=True).status_code == 422
        found = hub_client(client).token_classification(TEXTS[-1], ignore_labels=["LOC"])
        expected = pipe(TEXTS[-1], ignore_labels=["LOC"])
        assert expected and [(e.word, e.start, e.score) for e in found] == [
            (e["word"], e["start"], pytest.approx(e["score"])) for e in expected
        ]


@pytest.mark.parametrize("task", MODELS)
def test_each_task_answers_the_hubs_client_and_no_input_gives_a_500(task, tmp_path):
    folder, text = lookup.saved(MODELS[task](), tmp_path), "ann a rome"
    pipe = hs.pipeline(task, folder, **({} if "classification" in task else {"max_new_tokens": 3}))
    with served(folder, pipe) as client:
        hub = hub_client(client)
        assert post(client, TEXTS[:3]).json() == approximately(pipe(TEXTS[:3]))
        if task == "text-classification":
            for options in ({}, {"top_k": 2}):
                found = [{"label": e.label, "score": e.score} for e in hub.text_classification(text, **options)]
                assert found == approximately(pipe(text, **options))
            pair = {"text": "ann", "text_pair": "rome"}
            assert post(client, [pair], top_k=None).json() == approximately(pipe([pair], top_k=None))
        else:
            assert post(client, text).json() == approximately(pipe(text))
        if task == "translation":
            found = hub.translation(text, generate_parameters={"max_new_tokens": 2})
            assert found.translation_text == pipe(text, max_new_tokens=2)[0]["translation_text"]
        if task == "text-generation":
            assert hub.text_generation(text, max_new_tokens=2) == pipe(text, max_new_tokens=2)[0]["generated_text"]
        assert {client.post("/", content=body).status_code for body in BAD_BODIES} == {422}
        statuses = [(post(client, i, **o).status_code, i, o) for i in ODD_INPUTS for o in ODD_OPTIONS]
        assert [case for case in statuses if case[0] not in (200, 422)] == []


def test_requests_that_wait_share_a_batch_and_a_bad_one_fails_alone(tagger, gated):
    (client, gate, pool), pipe = gated, hs.pipeline("ner", tagger[1])
    first = pool.submit(post, client, "hold")
    assert gate.is_held.wait(60) and gate.batches == [["hold"]]  # a lone request waits for no other
    replies = [pool.submit(post, client, inputs) for inputs in (*TEXTS[:6], [["a list of words"]])]
    other = pool.submit(post, client, TEXTS[0], top_k=2)
    until(lambda: metric(client, "queued_requests") == 8)
    gate.is_open.set()
    assert [reply.result().json() for reply in replies[:6]] == approximately(pipe(TEXTS[:6]))
    assert replies[6].result().status_code == 422 and "Input 0" in replies[6].result().json()["error"]
    assert other.result().json() == approximately(pipe(TEXTS[0], top_k=2))
    assert first.result().status_code == 200 and max(map(len, gate.batches)) == 7


def test_a_threshold_of_zero_shares_no_batch_with_none(tagger, gated):
    (client, gate, pool), pipe = gated, hs.pipeline("ner", tagger[1])
    pool.submit(post, client, "hold")
    assert gate.is_held.wait(60)
    replies = [pool.submit(post, client, TEXTS[:6], threshold=threshold) for threshold in (0, False)]
    until(lambda: metric(client, "queued_requests") == 2)
    gate.is_open.set()
    expected = [pipe(TEXTS[:6], threshold=threshold) for threshold in (0, False)]
    assert expected[0] != expected[1] and [reply.result().json() for reply in replies] == approximately(expected)


def test_long_requests_hold_up_no_short_one_and_a_full_queue_refuses(gated, monkeypatch):
    client, gate, pool = gated
    monkeypatch.setitem(server.LANES, 50_000, 2)
    long = [pool.submit(post, client, "hold " * 1000)]
    assert gate.is_held.wait(60)
    long += [pool.submit(post, client, "a " * 2000) for _ in range(2)]
    until(lambda: metric(client, "queued_requests") == 2)
    assert post(client, "a " * 2000).status_code == 503
    assert post(client, "ann").status_code == 200
    gate.is_open.set()
    assert [reply.result().status_code for reply in long] == [200] * 3


def test_an_abandoned_request_is_not_run(gated):
    client, gate, pool = gated
    pool.submit(post, client, "hold")
    assert gate.is_held.wait(60)
    with opened(client, b'{"inputs": "gone"}'), opened(client, b'{"inp', length=50):
        until(lambda: metric(client, "queued_requests") == 1)
    until(lambda: metric(client, 'request_seconds_count{status="499"}') == 1)
    gate.is_open.set()
    assert post(client, "ann").status_code == 200 and gate.batches == [["hold"], ["ann"]]


def test_limits_on_the_body(gated, monkeypatch):
    client = gated[0]
    assert {client.post("/", content=body).status_code for body in BAD_BODIES} == {422}
    assert client.post("/", content=iter([b" " * 600_000] * 2)).status_code == 413  # no length is stated
    with opened(client, b"{", length=10**9) as connection:
        assert b" 413 " in connection.recv(100)
    monkeypatch.setattr(server, "BODY_SECONDS", 0.05)
    with opened(client, b"{", length=50) as connection:
        assert b" 408 " in connection.recv(100)


def test_health_metrics_and_docs(gated):
    client = gated[0]
    post(client, ["ann", "bob"])
    assert client.get("/health").json() == {"status": "ok"} and "swagger" in client.get("/docs").text
    assert metric(client, 'request_seconds_count{status="200"}') == 1 and metric(client, "batch_size_sum") == 2
    schema = client.get("/openapi.json").json()["paths"]["/"]["post"]["requestBody"]["content"]["application/json"]
    assert "top_k" in schema["schema"]["$defs"]["Parameters"]["properties"]


def test_a_failing_model_logs_no_text(tagger, caplog):
    def fail(inputs):
        raise RuntimeError(inputs)

    with caplog.at_level(logging.WARNING), served(tagger[1], before=fail) as client:
        assert post(client, "canary").status_code == 500
    assert "RuntimeError" in caplog.text and "canary" not in caplog.text


def test_another_address_needs_a_token_or_the_opt_out(tagger, monkeypatch, capsys):
    def create_server(address, **_):
        raise OSError(f"would listen on {address}")

    monkeypatch.setattr(socket, "create_server", create_server)
    monkeypatch.setenv("HF_STRUCTURED_API_TOKEN", "")
    for host in ("0.0.0.0", "::", "", "localhost.example", "192.0.2.1"):
        assert "Set HF_STRUCTURED_API_TOKEN" in mistake_of(capsys, "serve", tagger[1], "--host", host)
    assert "would listen on ('127.0.0.1', 8000)" in mistake_of(capsys, "serve", tagger[1])
    for words in (["--host", "::1"], ["--host", "localhost"], ["--host", "0.0.0.0", "--no_auth"]):
        assert "would listen" in mistake_of(capsys, "serve", tagger[1], *words)
    monkeypatch.setenv("HF_STRUCTURED_API_TOKEN", "secret")
    assert "would listen" in mistake_of(capsys, "serve", tagger[1], "--host", "0.0.0.0")
    assert "port must be" in mistake_of(capsys, "serve", tagger[1], "--port", 70_000)
    assert "type in ignore_labels 'LCO'" in mistake_of(capsys, "serve", tagger[1], "--ignore_labels", "LCO")


def test_the_command_needs_no_torch_checks_the_token_and_finishes_on_sigterm(tagger, monkeypatch):
    monkeypatch.setenv("HF_STRUCTURED_API_TOKEN", "secret")
    text, without = "canary bob lee. " * 3000, ("torch", "transformers", "numba", "huggingface_hub")
    with command(tagger[1], "--ignore_labels", "LOC", without=without) as (process, client):
        assert client.get("/health?text=canary").status_code == 200
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            assert client.post("/", json={"inputs": "a"}, headers=headers).status_code == 401
            assert client.get("/metrics", headers=headers).status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        assert post(client, "canary", top_k="canary").status_code == 422
        with ThreadPoolExecutor(4) as pool:
            replies = [pool.submit(post, client, text) for _ in range(4)]
            until(lambda: metric(client, "batch_size_sum") + metric(client, "queued_requests") >= 4)
            process.send_signal(signal.SIGTERM)
            expected = hs.pipeline("ner", tagger[1])(text, ignore_labels=["LOC"])
            assert expected and all(reply.result().json() == expected for reply in replies)
        assert process.communicate(timeout=60)[0] == ""
