import json

import pytest

import hf_structured as hs
from hf_structured.formats.schemes import label_inventory
from tests import lookup, tiny
from tests.commands import column_file, mistake_of, output_of, written


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return lookup.saved(lookup.tagger(), tmp_path_factory.mktemp("tagger"))


def scores_of(capsys, *words):
    return json.loads(output_of(capsys, "evaluate", *words, "--json"))


def test_scores_and_the_table_for_each_label(tagger, tmp_path, capsys, caplog):
    file = column_file(tmp_path / "gold.conll", "bob/B-PER lee/E-PER a/O rome/S-PER", "oslo/S-LOC b/S-ORG")
    scores = scores_of(capsys, tagger, file)
    assert scores.pop("labels") == {
        "LOC": pytest.approx({"precision": 1 / 2, "recall": 1, "f1": 2 / 3, "support": 1}),
        "ORG": {"precision": 0, "recall": 0, "f1": 0, "support": 1},
        "PER": pytest.approx({"precision": 1, "recall": 1 / 2, "f1": 2 / 3, "support": 2}),
    }
    assert scores == pytest.approx({"precision": 2 / 3, "recall": 1 / 2, "f1": 4 / 7, "accuracy": 4 / 6, "rows": 2})
    assert "cannot predict ORG" in caplog.text
    lines = [line.split() for line in output_of(capsys, "evaluate", tagger, file).splitlines()]
    assert ["PER", "1.0000", "0.5000", "0.6667", "2"] in lines and ["f1", "0.5714"] in lines
    assert set(scores_of(capsys, tagger, file, "--ignore_labels", "LOC,ORG")["labels"]) == {"PER"}


def test_an_io_model_gets_no_credit_for_merging_entities(tmp_path, capsys):
    folder = lookup.saved(lookup.tagger(["O", "I-PER"], {"ann": "I-PER"}), tmp_path / "model")
    file = column_file(tmp_path / "gold.conll", "ann/B-PER ann/B-PER", "ann/B-PER a/O")
    scores = scores_of(capsys, folder, file)
    assert (scores["precision"], scores["recall"]) == pytest.approx((1 / 2, 1 / 3))


def test_plain_tags_aligned_files_and_partial_labels(tmp_path, capsys, caplog):
    folder = lookup.saved(lookup.tagger(["DET", "NOUN"], {"ann": "NOUN"}), tmp_path / "model")
    words, tags = written(tmp_path / "x.txt", "a ann b\nc\n"), written(tmp_path / "y.txt", "DET NOUN NOUN\n?\n")
    scores = scores_of(capsys, folder, words, "--target_file", tags, "--partial_labels")
    assert scores["accuracy"] == pytest.approx(2 / 3) and "f1" not in scores
    assert scores["labels"]["NOUN"]["recall"] == 0.5 and "1 partly labelled" in caplog.text


@pytest.mark.parametrize("head", ["tagger", "decoder", "classifier"])
def test_scores_equal_the_trainers(head, tmp_path, capsys):
    build, make_rows = tiny.HEADS[head]
    model = build(labels=label_inventory(["LOC", "PER"], "IOBES")) if head == "tagger" else build()
    rows = list({str(row): row for row in make_rows(12)}.values())
    args = tiny.arguments(tmp_path / "run", learning_rate=3e-3, generation_max_length=4)
    trainer = hs.StructuredTrainer(model, args, train_dataset=rows, processing_class=tiny.tokenizer())
    trainer.train()
    file = written(tmp_path / "gold.json", json.dumps(rows))
    flags = ["--max_new_tokens", 4] if head == "decoder" else []
    scores, expected = scores_of(capsys, lookup.saved(model, tmp_path / "model"), file, *flags), trainer.evaluate(rows)
    assert scores.pop("rows") == len(rows)
    scores.pop("labels", None)
    assert scores.pop("truncated", 0) == (len(rows) if head == "decoder" else 0)
    assert ("tok:13a" in scores.pop("bleu_signature", "")) == (head == "decoder")
    assert scores == pytest.approx({name: expected[f"eval_{name}"] for name in scores}) and any(scores.values())


@pytest.mark.parametrize(
    ("sentence", "message"),
    [("ann/NOUN a/DET", "mark none"), ("ann/B-person a/O", "knows none of the labels"), ("ann a", "no column of tags")],
)
def test_a_file_that_does_not_suit_the_model_is_refused(sentence, message, tagger, tmp_path, capsys):
    assert message in mistake_of(capsys, "evaluate", tagger, column_file(tmp_path / "gold.conll", sentence))
