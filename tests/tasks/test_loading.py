"""Every way in loads a model and its tokenizer alike."""

import json
import shutil

import pytest
import torch
import transformers

import hf_structured as hs
from tests import tiny
from tests.cli.workspace import tagging_settings, write_columns
from tests.release.store import space_mark_tokenizer


def test_training_refuses_a_folder_without_a_tokenizer_until_one_is_named(tmp_path):
    settings = tagging_settings(tmp_path)
    shutil.copytree(tmp_path / "bert", tmp_path / "whole")
    for file in (tmp_path / "bert").glob("tokenizer*"):
        file.unlink()
    for workflow in (hs.train, hs.inspect):
        with pytest.raises(ValueError, match="holds no tokenizer"):
            workflow(**settings)
    hs.train(**settings, tokenizer=tmp_path / "whole")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").get_vocab() == tiny.tokenizer().get_vocab()


def test_a_subfolder_of_a_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = tagging_settings(tmp_path) | {"model_name_or_path": "~/outer", "model_kwargs": {"subfolder": "inner"}}
    shutil.copytree(tmp_path / "bert", tmp_path / "outer" / "inner")
    assert hs.inspect(**settings)["splits"]["train"]["unreadable_inputs"]["count"] == 0
    assert hs.train(**settings)["eval_f1"] == hs.evaluate("~/out", settings["validation_file"])["f1"]
    assert hs.AutoStructuredModelForTokenClassification.from_pretrained("~/out").scheme == "IOB2"


def test_a_revision_pins_the_labels_and_the_tokenizer(tmp_path):
    repository = tmp_path / "cache" / "models--team--tagger"
    old, new = "a" * 40, "b" * 40
    labels = ["B-PER", "I-PER", "B-ORG", "I-ORG", "O", "B-LOC", "I-LOC"]
    for commit, model, opening in ((old, tiny.tagger(labels=labels), True), (new, tiny.tagger(labels=["O"]), False)):
        model.save_pretrained(repository / "snapshots" / commit)
        tiny.tokenizer(opening).save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(new)
    hub = {"revision": old, "cache_dir": str(tmp_path / "cache"), "local_files_only": True}
    hs.train(**tagging_settings(tmp_path) | {"model_name_or_path": "team/tagger", "model_kwargs": hub})
    assert list(json.loads((tmp_path / "out" / "config.json").read_text())["id2label"].values()) == labels
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("a")["input_ids"] == [3, 4, 1]


def tokenized(row, tokenizer, position):
    """A name's label stands on its space mark, as run_ner.py puts it, or on the piece after."""
    ids, labels = [], []
    for word, tag in zip(row["tokens"], row["tags"], strict=True):
        pieces = tokenizer(word, add_special_tokens=False)["input_ids"]
        at = len(pieces) - 1 if position == "first_text_piece" else 0
        ids, labels = ids + pieces, labels + [tiny.TAGS.index(tag) if i == at else -100 for i in range(len(pieces))]
    return {"input_ids": [*ids, 1], "labels": [*labels, -100]}


@pytest.mark.parametrize("position", ["first_piece", "first_text_piece"])
def test_a_word_is_read_at_the_piece_where_it_was_trained(position, tmp_path):
    tokenizer, rows = space_mark_tokenizer(), tiny.tagged_rows(16)
    model = tiny.tagger(vocab_size=len(tokenizer))
    encoded = [tokenized(row, tokenizer, position) for row in rows]
    args = tiny.arguments(tmp_path, save_strategy="epoch")
    hs.StructuredTrainer(model, args, train_dataset=encoded, processing_class=tokenizer).train()
    assert json.loads((tmp_path / "config.json").read_text())["structured"]["word_position"] == position

    ids, labels = (torch.tensor([encoded[0][key]]) for key in ("input_ids", "labels"))
    chain = model.chain(model.eval()(input_ids=ids).logits, labels != -100)
    expected = chain.marginals()[chain.mask].gather(1, chain.argmax()[chain.mask][:, None])[:, 0].tolist()
    words = hs.pipeline("ner", tmp_path)(rows[0]["tokens"], is_split_into_words=True, aggregation_strategy="none")
    assert len(ids[0]) > len(words) + 1  # so some word has a bare mark
    assert [word["score"] for word in words] == pytest.approx(expected, rel=1e-4)


def test_the_files_scheme_is_a_key_of_its_own(tmp_path):
    file = write_columns(tmp_path / "iob1.conll", [{"tokens": ["ann", "bob"], "tags": ["I-PER", "B-PER"]}])
    for scheme, repaired in (("IOB1", 0), ("IOB2", 1)):
        report = hs.inspect(task="ner", train_file=file, file_scheme=scheme)["splits"]["train"]
        assert (report["scheme"], report["illegal_gold"]["count"]) == (scheme, repaired)
