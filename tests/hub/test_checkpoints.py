import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import hf_structured as hs
from tests import tiny
from tests.hub.common import auto_class, behaviour, scrambled, warnings_logged

Tagger = hs.AutoStructuredModelForTokenClassification
STORED = Path(__file__).with_name("format_1_tagger")


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("loader", [Tagger, transformers.AutoModelForTokenClassification])
def test_a_stored_format_1_checkpoint_keeps_its_predictions(loader):
    """Never regenerate the folder: it stands for the checkpoints that users have."""
    model = loader.from_pretrained(STORED, trust_remote_code=True)
    ids = torch.tensor([[4, 8, 9, 10, 5, 11, 12, 13]])
    tags = model.decode(input_ids=ids, word_mask=torch.ones_like(ids))
    assert model.scheme == "IOB2"
    assert [model.labels[i] for i in tags[0]] == ["O", "B-PER", "O", "B-PER", "O", "B-PER", "O", "B-PER"]
    assert model(input_ids=ids, labels=tags).loss.item() == pytest.approx(0.073291, rel=1e-4)
    assert tags.tolist() != model(input_ids=ids).logits.argmax(-1).tolist()  # so the CRF matters here


def test_a_later_format_is_refused(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    change_config(tmp_path, structured={"format_version": 99, "task": "token-classification", "new_option": 1})
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        Tagger.from_pretrained(tmp_path)


@pytest.mark.parametrize("head", tiny.HEADS)
def test_stock_classes_are_told_of_the_crf_and_get_it_when_trusted(head, tmp_path):
    build, rows = tiny.HEADS[head]
    model = scrambled(build())
    model.save_pretrained(tmp_path)
    stock = getattr(transformers, model.stock_auto)
    with warnings_logged() as messages:
        assert type(stock.from_pretrained(tmp_path)) is model.stock_class
    assert ("trust_remote_code=True" in "".join(messages)) == bool(model.own_modules)
    assert bool(list(tmp_path.glob("*.py"))) == bool(model.own_modules)

    with warnings_logged() as messages:
        loaded = (stock if model.own_modules else auto_class(model)).from_pretrained(tmp_path, trust_remote_code=True)
    assert [message for message in messages if "argmax" not in message] == []
    assert behaviour(pickle.loads(pickle.dumps(loaded)), rows(4)) == behaviour(model, rows(4))


def test_the_notice_is_no_obstacle_to_loading_weights_or_to_shards(tmp_path):
    model = scrambled(tiny.tagger())
    model.save_pretrained(tmp_path / "whole")
    model.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    fresh = tiny.tagger(seed=1)
    fresh.load_state_dict(load_file(tmp_path / "whole/model.safetensors"), strict=True)
    for loaded in (fresh, Tagger.from_pretrained(tmp_path / "shards")):
        assert behaviour(loaded, tiny.tagged_rows(4)) == behaviour(model, tiny.tagged_rows(4))


@tiny.FAILS_ON_5_17
def test_the_stock_pipeline_is_said_to_ignore_the_crf():
    with warnings_logged() as messages:
        transformers.pipeline("ner", str(STORED), tokenizer=tiny.tokenizer(), trust_remote_code=True, device="cpu")
    assert "hf_structured.pipeline" in "".join(messages)


def test_a_stock_class_builds_a_new_crf_from_a_trusted_config():
    config = transformers.AutoConfig.from_pretrained(STORED)
    model = transformers.AutoModelForTokenClassification.from_config(config, trust_remote_code=True)
    assert model.crf.transitions.count_nonzero() == 0


def test_a_classifier_made_from_a_tagger_names_no_stub(tmp_path):
    hs.AutoStructuredModelForSequenceClassification.from_pretrained(STORED).save_pretrained(tmp_path)
    assert "auto_map" not in json.loads((tmp_path / "config.json").read_text())


@pytest.mark.parametrize("trust", [{}, {"trust_remote_code": True}])
def test_our_loaders_never_import_what_a_config_names(tmp_path, trust):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "modeling_structured.py").write_text("raise AssertionError('imported')")
    names = dict.fromkeys(["AutoConfig", "AutoModelForTokenClassification"], "modeling_structured.Anything")
    change_config(tmp_path, auto_map=names)
    assert Tagger.from_pretrained(tmp_path, **trust).scheme == "IOB2"
    change_config(tmp_path, model_type="home-made")
    with pytest.raises(ValueError, match="never runs"):
        Tagger.from_pretrained(tmp_path, **trust)
