"""Training, `evaluate` and `compare` score and repair alike."""

import pytest
import torch

import hf_structured as hs
from tests import lookup, tiny
from tests.cli.workspace import tagging_settings, write_columns
from tests.commands import column_file
from tests.hub.common import scrambled

KEPT = {"branches": ["softmax"], "seeds": [1], "keep": ["mle", "softmax"]}


def test_compare_leaves_out_partly_labelled_rows(tmp_path):
    settings, rows = tagging_settings(tmp_path), tiny.tagged_rows(12, seed=1)
    for row in rows[:5]:
        row["tags"] = ["?"] * len(row["tags"])
    write_columns(settings["validation_file"], rows)
    compare = {"branches": [], "seeds": [1], "keep": ["mle"], "metric": "accuracy"}
    figures = hs.compare(**settings, partial_labels=True, learning_rate=2e-3, compare=compare)
    branch = figures["branches"]["mle"]
    whole = hs.evaluate(branch["models"][0], write_columns(tmp_path / "whole.conll", rows[5:]))
    assert figures["rows"] == 7
    assert 0 < branch["scores"][0] == pytest.approx(100 * whole["accuracy"])


def test_the_softmax_branch_drops_a_checkpoints_transitions(tmp_path):
    settings = tagging_settings(tmp_path)
    scrambled(tiny.tagger()).save_pretrained(settings["model_name_or_path"])
    branches = hs.compare(**settings, compare=KEPT)["branches"]
    for name, has_transitions in (("mle", True), ("softmax", False)):
        model = hs.AutoStructuredModelForTokenClassification.from_pretrained(branches[name]["models"][0])
        assert any(weight.any() for weight in model.crf.parameters()) == has_transitions


def test_training_gives_an_io_model_no_credit_for_merging_entities(tmp_path):
    model = lookup.tagger(["O", "I-PER"], {"ann": "I-PER"})
    rows = hs.load_tagged(column_file(tmp_path / "gold.conll", "ann/B-PER ann/B-PER", "ann/B-PER a/O"))
    trainer = hs.StructuredTrainer(
        model, tiny.arguments(tmp_path), train_dataset=rows, processing_class=tiny.tokenizer()
    )
    scores = trainer.evaluate(rows)
    assert (scores["eval_precision"], scores["eval_recall"]) == pytest.approx((1 / 2, 1 / 3))
    assert trainer.train().global_step == 4


def test_a_batchs_gold_is_repaired_in_the_models_own_spelling():
    model, ids = tiny.tagger(labels=["O", "B_PER", "I_PER"]), torch.tensor([[4, 8]])
    with pytest.warns(UserWarning, match="repaired"):
        loss = model(input_ids=ids, labels=torch.tensor([[0, 2]])).loss
    assert loss == model(input_ids=ids, labels=torch.tensor([[0, 1]])).loss
