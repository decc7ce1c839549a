import json

import pytest

import hf_structured as hs
from hf_structured.formats.readers.tagged import read_tagged
from hf_structured.workflows import trials
from tests import lookup, tiny
from tests.cli.workspace import QUICK, base_model, write_columns, write_json_lines
from tests.commands import column_file, mistake_of, output_of

RIGHT = ["ann/B-PER a/O", "bob/B-PER lee/I-PER c/O", "d/O rome/B-LOC"] * 5


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return lookup.saved(lookup.tagger(), tmp_path_factory.mktemp("tagger"))


def short(spans):
    return [f"{span['text']}/{span['label']}" for span in spans]


def test_each_slip_is_listed_with_its_line_and_its_repair(tagger, tmp_path, capsys):
    slips = ["a/O ann/O", "bob/B-PER lee/O", "c/B-LOC d/O", "rome/B-PER a/O", "oslo/O"]
    file = column_file(tmp_path / "gold.conll", *slips, *RIGHT, "ann/B-ORG")
    found = [json.loads(line) for line in output_of(capsys, "audit", tagger, file).splitlines()]
    assert {record["line"]: (short(record["given"]), short(record["suggested"])) for record in found} == {
        1: ([], ["ann/PER"]),
        4: (["bob/PER"], ["bob lee/PER"]),
        7: (["c/LOC"], []),
        10: (["rome/PER"], ["rome/LOC"]),
        13: ([], ["oslo/LOC"]),
    }
    scores = [record["score"] for record in found]
    assert scores == sorted(scores, reverse=True) and 0 < scores[-1] < scores[0] < 1
    assert found[-1]["text"] == "oslo"  # the model is as sure, but no other row bears it out
    assert hs.audit(tagger, file) == found
    assert hs.audit(tagger, column_file(tmp_path / "clean.conll", *RIGHT)) == []


def test_raw_text_is_shown_as_the_file_has_it(tagger, tmp_path):
    file = tmp_path / "gold.jsonl"
    file.write_text(json.dumps({"text": "a, ann (rome).", "entities": [{"start": 8, "end": 12, "label": "LOC"}]}))
    (record,) = hs.audit(tagger, file)
    assert record["text"] == "a, ann (rome)."


def test_plain_tags(tmp_path):
    folder = lookup.saved(lookup.tagger(["DET", "NOUN"], {"ann": "NOUN"}), tmp_path / "model")
    (record,) = hs.audit(folder, column_file(tmp_path / "gold.conll", "a/DET ann/NOUN", "b/VERB ann/DET"))
    assert (record["line"], short(record["given"]), short(record["suggested"])) == (4, ["ann/DET"], ["ann/NOUN"])


def test_folds_start_where_the_model_did_and_never_see_their_rows(tmp_path, capsys, monkeypatch):
    rows = [*tiny.tagged_rows(90), {"tokens": ["a", "b", "rome", "c"], "tags": ["O"] * 4}]
    file, base = write_columns(tmp_path / "train.conll", rows), base_model(tmp_path / "base", "bert")
    settings = QUICK | {"max_steps": 40, "learning_rate": 1e-2, "output_dir": tmp_path / "model"}
    hs.train(task="ner", model_name_or_path=base, train_file=file, **settings)
    trained, build = [], trials.build_trainer

    def noted(recipe, splits, make):
        texts = ({tuple(row["tokens"]) for row in corpus.rows} for corpus in splits.values())
        trained.append((recipe.model_name_or_path, recipe.training_options["max_steps"], set.intersection(*texts)))
        return build(recipe, splits, make)

    monkeypatch.setattr(trials, "build_trainer", noted)
    command = ["audit", tmp_path / "model", file, "--folds", 2, "--max_steps", 50, "--output_dir", tmp_path / "folds"]
    printed = output_of(capsys, *command)
    worst, *_ = map(json.loads, printed.splitlines())
    assert (worst["line"], short(worst["suggested"])) == (read_tagged(file).lines[-1], ["rome/LOC"])
    assert output_of(capsys, *command) == printed
    assert trained == [(str(base), 50, set())] * 2

    (tmp_path / "model" / "training_recipe.yaml").unlink()
    assert "does not say what it started from" in mistake_of(capsys, *command)


def test_folds_train_with_the_files_weights(tmp_path, capsys, monkeypatch):
    rows = [row | {"weight": 0.5} for row in tiny.tagged_rows(8)]
    file, base = write_json_lines(tmp_path / "train.jsonl", rows), base_model(tmp_path / "base", "bert")
    hs.train(task="ner", model_name_or_path=base, train_file=file, **QUICK | {"output_dir": tmp_path / "model"})
    weights, build = set(), trials.build_trainer

    def noted(recipe, splits, make):
        weights.update(row.get("weight") for row in splits["train"].rows)
        return build(recipe, splits, make)

    monkeypatch.setattr(trials, "build_trainer", noted)
    output_of(capsys, "audit", tmp_path / "model", file, "--folds", 2)
    assert weights == {0.5}


def test_mistakes(tagger, tmp_path, capsys):
    file = column_file(tmp_path / "gold.conll", *RIGHT)
    assert "at least 2" in mistake_of(capsys, "audit", tagger, file, "--folds", 1)
    assert "3 different rows" in mistake_of(capsys, "audit", tagger, file, "--folds", 4)
    assert "Unknown option 'max_steps'" in mistake_of(capsys, "audit", tagger, file, "--max_steps", 4)
    assert "overwrite the input" in mistake_of(capsys, "audit", tagger, file, "--output", file)
