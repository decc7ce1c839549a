"""`pipeline`, `predict` and `evaluate` on an export."""

import json
import shutil

import pytest

import hf_structured as hs
from tests import lookup, tiny
from tests.commands import column_file, mistake_of, written
from tests.serving.models import TEXTS, approximately, randomised, readme_output, run_without


@pytest.mark.parametrize(
    "options",
    [{}, {"aggregation_strategy": "none"}, {"top_k": 3}, {"ignore_labels": ["PER"], "batch_size": 1}],
    ids=str,
)
def test_the_pipeline_gives_the_models_entities_and_probabilities(tagger, options):
    expected, found = (hs.pipeline("ner", folder)(TEXTS, **options) for folder in tagger)
    assert any(expected) and found == approximately(expected)


def test_short_texts_are_not_padded_to_a_long_one(tagger, monkeypatch):
    pipe, masks = hs.pipeline("ner", tagger[1], is_split_into_words=True, split_sentences=False), []
    scores = pipe.model.scores
    monkeypatch.setattr(pipe.model, "scores", lambda **given: masks.append(given["attention_mask"]) or scores(**given))
    pipe([["bob"] * words for words in (1, 10, 1, 9, 1)])
    assert [mask.sum(1).tolist() for mask in masks] == [[11, 10], [2, 2, 2]]  # words and the end token


def test_words_streams_and_defaults(tagger):
    model, export = (hs.pipeline("ner", folder, is_split_into_words=True) for folder in tagger)
    rows = [["bob", "", "lee", "</s>", "oslo city"], []]
    assert list(export(iter(rows))) == approximately(model(rows))
    assert export(rows[0]) == approximately(model(rows[0]))


def test_the_commands_import_neither_torch_nor_transformers(tagger, tmp_path):
    texts = written(tmp_path / "texts.txt", "\n".join(TEXTS[:9]))
    gold = column_file(tmp_path / "gold.conll", "bob/B-PER lee/I-PER a/O", "rome/B-LOC ann/B-PER b/O c/O")
    code = f"""
from hf_structured.cli.main import main
assert main(["predict", {str(tagger[1])!r}, {str(texts)!r}]) == 0
print()
assert main(["evaluate", {str(tagger[1])!r}, {str(gold)!r}, "--json"]) == 0
"""
    training = "torch transformers accelerate datasets evaluate huggingface_hub matplotlib numba onnx rapidfuzz"
    printed = run_without([*training.split(), "sacrebleu", "safetensors"], code)
    records, scores = printed.split("\n\n")
    assert list(map(json.loads, records.splitlines())) == approximately(hs.predict(tagger[0], texts))
    assert json.loads(scores) == hs.evaluate(tagger[0], gold)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("text-classification", {}, "model for token-classification, not text-classification"),
        ("ner", {"window": 8}, "whose window is fixed"),
        ("ner", {"tokenizer": "other"}, "whose tokenizer is fixed"),
        ("ner", {"device": "cuda"}, "on the CPU, not on cuda"),
        ("ner", {"threads": 0}, "threads must be"),
        ("ner", {"topk": 2}, "Did you mean 'top_k'"),
    ],
)
def test_what_an_export_cannot_do_is_refused(tagger, task, options, message):
    with pytest.raises(ValueError, match=message):
        hs.pipeline(task, tagger[1], **options)


@pytest.mark.parametrize("name", ["model.onnx", "scores.onnx", "tokenizer.json", "config.json"])
def test_a_file_that_is_cut_or_missing_is_named(tagger, name, tmp_path, capsys):
    folder, texts = shutil.copytree(tagger[1], tmp_path / "copy"), written(tmp_path / "texts.txt", "ann")
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    assert name in mistake_of(capsys, "predict", folder, texts)
    (folder / name).unlink()
    assert name in mistake_of(capsys, "predict", folder, texts)


def test_an_export_does_not_train(tagger, tmp_path):
    gold = column_file(tmp_path / "gold.conll", "bob/B-PER lee/I-PER a/O")
    with pytest.raises(ValueError, match="only predicts"):
        hs.train(task="ner", model_name_or_path=str(tagger[1]), train_file=str(gold), output_dir=str(tmp_path / "run"))


def test_a_classifier(tmp_path):
    source, export = lookup.saved(randomised(make=tiny.classifier), tmp_path / "source"), tmp_path / "export"
    hs.export(source, export)
    model, exported = (hs.pipeline("text-classification", folder) for folder in (source, export))
    for inputs in ("ann a", TEXTS):
        for options in ({}, {"top_k": None}, {"top_k": 1}):
            assert exported(inputs, **options) == approximately(model(inputs, **options))
    texts = written(tmp_path / "texts.txt", "\n".join(TEXTS))
    assert hs.predict(export, texts) == approximately(hs.predict(source, texts))
    (expected,) = model("Ada Lovelace visited Paris.")
    assert readme_output(export) == approximately([[expected["label"], expected["score"]]], 2e-4)
