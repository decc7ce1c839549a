"""`predict` on a corpus: several processes, resuming, Parquet and shards."""

import datetime
import json
import os
import shutil
import subprocess
import sys
from functools import partial

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_structured as hs
from hf_structured.formats.readers import inputs
from hf_structured.workflows import predict
from hf_structured.workflows.saved_model import SavedModel
from tests import lookup, tiny
from tests.commands import mistake_of, output_of, written
from tests.serving.models import TEXTS, approximately
from tests.serving.servers import until


def corpus(path, count):
    return written(path, "".join(json.dumps({"id": n, "text": TEXTS[n % 9]}) + "\n" for n in range(count)))


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def labelled(monkeypatch):
    """The first lines of the pieces that are labelled. The third is interrupted, once."""
    lines, label = [], SavedModel.label

    def counted(saved, piece, **options):
        lines.append(piece.lines[0])
        if len(lines) == 3:
            raise KeyboardInterrupt
        return label(saved, piece, **options)

    monkeypatch.setattr(inputs, "PIECE_ROWS", 4)
    monkeypatch.setattr(SavedModel, "label", counted)
    return lines


def test_workers_keep_the_order_and_report_a_mistake(tagger, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "PIECE_ROWS", 3)
    file = corpus(tmp_path / "in.jsonl", 40)
    assert hs.predict(tagger[1], file, workers=2) == hs.predict(tagger[1], file)
    with pytest.raises(ValueError, match="top_k may be at most"):
        hs.predict(tagger[1], file, workers=2, top_k=5000)


@pytest.mark.slow
def test_workers_run_a_checkpoint(tmp_path):
    folder, file = lookup.saved(tiny.seq2seq(), tmp_path / "model"), corpus(tmp_path / "in.jsonl", 5)
    assert hs.predict(folder, file, workers=2, max_new_tokens=3) == hs.predict(folder, file, max_new_tokens=3)


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.parquet"])
def test_a_resumed_job_labels_only_what_is_missing(name, tagger, labelled, tmp_path):
    file, output = corpus(tmp_path / "in.jsonl", 18), written(tmp_path / name, "earlier")
    with pytest.raises(KeyboardInterrupt):
        hs.predict(tagger[1], file, output)
    assert output.read_text() == "earlier"
    hs.predict(tagger[1], file, output, resume=True, quiet=True)
    assert labelled == [1, 5, 9, 9, 13, 17] and {path.name for path in tmp_path.iterdir()} == {"in.jsonl", name}
    hs.predict(tagger[1], file, whole := tmp_path / f"whole-{name}", resume=True)  # there is nothing to resume
    assert output.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize("what", ["model", "input", "options"])
def test_a_job_does_not_resume_after_a_change(what, labelled, tmp_path, capsys):
    model, file = lookup.saved(lookup.tagger(), tmp_path / "model"), corpus(tmp_path / "in.jsonl", 18)
    words = ["predict", model, file, "--output", tmp_path / "model" / "out.jsonl", "--quiet"]
    assert "Interrupted" in mistake_of(capsys, *words)
    if what == "model":
        lookup.saved(lookup.tagger(answers={"a": "B-PER"}), model)
    if what == "input":  # of the same size and time
        before = file.stat()
        file.write_text(file.read_text().replace('"id": 0', '"id": 9'))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    words += ["--threshold", 0.1] if what == "options" else []
    for _ in range(2):  # a refusal discards nothing
        assert "has changed since" in mistake_of(capsys, *words, "--resume")
    output_of(capsys, *words)
    assert labelled[3:] == [1, 5, 9, 13, 17]


def test_a_mistake_in_resuming_discards_no_answer(tagger, labelled, tmp_path):
    file, output = corpus(tmp_path / "in.jsonl", 18), tmp_path / "out.jsonl"
    with pytest.raises(KeyboardInterrupt):
        hs.predict(tagger[1], file, output)
    with pytest.raises(ValueError, match="on the CPU"):
        hs.predict(tagger[1], file, output, resume=True, device="cuda")
    hs.predict(tagger[1], file, output, resume=True)
    assert labelled[4:] == [9, 13, 17] and [row["id"] for row in rows_of(output)] == list(range(18))


def test_a_killed_job_leaves_no_worker_and_loses_no_row(tagger, tmp_path):
    file, output = corpus(tmp_path / "in.jsonl", 4000), tmp_path / "out.jsonl"
    words = [sys.executable, "-m", "hf_structured", "predict", tagger[1], file, "--output", output, "--workers", "2"]
    with subprocess.Popen([*words, "--quiet"], stderr=subprocess.DEVNULL) as job:
        until(lambda: any(tmp_path.glob(".partial*/*/0.json")))
        children = psutil.Process(job.pid).children()
        job.kill()
    assert len(children) >= 2 and not output.exists()
    until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    hs.predict(tagger[1], file, output, resume=True)
    found, expected = rows_of(output), hs.pipeline("ner", tagger[1])(TEXTS[:9])
    assert [row["id"] for row in found] == list(range(4000))
    assert [row["entities"] for row in found[::7]] == approximately([expected[n % 9] for n in range(0, 4000, 7)])
    assert {path.name for path in tmp_path.iterdir()} == {"in.jsonl", "out.jsonl"}


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_shards_in_and_out_with_one_schema(kind, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(predict, "SHARD_ROWS", 4)
    monkeypatch.setattr(predict, "RECORDS", 2)
    monkeypatch.setattr(predict.parquet, "batched", partial(predict.parquet.batched, size=2))
    model = lookup.saved(lookup.tagger(), tmp_path / "model")
    (source := tmp_path / "in").mkdir()
    pq.write_table(pa.table({"text": ["a"] * 5, "note": [None] * 5}), source / "0.parquet")
    pq.write_table(pa.table({"text": ["ann", "b"], "note": ["x", "y"], "late": [1, 2]}), source / "1.parquet")
    words = ["predict", model, source, "--output", f"{tmp_path}/out/", "--format", kind]
    output_of(capsys, *words)
    shards = sorted((tmp_path / "out").iterdir())
    assert [shard.name for shard in shards] == [f"part-00000.{kind}", f"part-00001.{kind}"]
    expected = hs.predict(model, source)
    if kind == "jsonl":
        assert rows_of(shards[0]) + rows_of(shards[1]) == expected
    else:
        assert pa.concat_tables(map(pq.read_table, shards)).to_pylist() == [{"late": None} | row for row in expected]
    assert expected[5]["entities"] and "is there already" in mistake_of(capsys, *words)


def test_parquet_keeps_every_other_column(tmp_path):
    model = lookup.saved(lookup.tagger(), tmp_path / "model")
    columns = {
        "text": ["a", "b c"],
        "seen": [datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), None],
        "meta": [{"page": 1, "labels": ["x"]}, None],
        "image": [{"bytes": b"\xff", "path": "a.png"}, None],
        "counts": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(table := pa.table(columns), tmp_path / "in.parquet")
    hs.predict(model, tmp_path / "in.parquet", tmp_path / "out.parquet")
    found = pq.read_table(tmp_path / "out.parquet")
    assert found.select(list(columns)).to_pylist() == table.to_pylist()
    assert found.schema.field("entities").type.value_type.names == ["entity_group", "score", "word", "start", "end"]


def test_a_number_that_json_lacks_is_written_as_null(tagger, tmp_path):
    pq.write_table(
        pa.table({"text": ["NaN", "a"], "size": [[float("nan"), 1.5], [-float("inf")]]}), tmp_path / "in.parquet"
    )
    hs.predict(tagger[0], tmp_path / "in.parquet", tmp_path / "out.jsonl")
    rows = rows_of(tmp_path / "out.jsonl")
    assert [(row["text"], row["size"]) for row in rows] == [("NaN", [None, 1.5]), ("a", [None])]


def test_mixed_types_become_text_and_a_gold_label_stays(tmp_path):
    model = lookup.saved(tiny.classifier(), tmp_path / "model")
    rows = [{"text": "a", "id": name, "label": label} for name, label in zip([1, "b", [2]], tiny.CLASSES, strict=True)]
    hs.predict(model, written(tmp_path / "in.json", json.dumps(rows)), tmp_path / "out.parquet")
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (found["id"], found["input_label"]) == (["1", "b", "[2]"], list(tiny.CLASSES))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("in.jsonl --resume", "needs files"),
        ("- --resume --output out.jsonl", "needs files"),
        ("in.jsonl --workers 0", "at least 1"),
        ("in.jsonl --format parquet", "Name it with --output"),
        ("in.jsonl --format csv --output out/", "shards are jsonl or parquet"),
        ("in.jsonl --output model", "is there already"),
    ],
)
def test_a_mistake_gives_one_line(words, message, tagger, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    corpus(tmp_path / "in.jsonl", 1)
    assert message in mistake_of(capsys, "predict", shutil.copytree(tagger[1], "model"), *words.split())
