"""A setting or a row either counts, or is refused."""

import pytest
import transformers

import hf_structured as hs
from tests import tiny
from tests.runs import Stream, trained, trainer_for


@pytest.mark.parametrize("stock", [transformers.Trainer, transformers.Seq2SeqTrainer])
@pytest.mark.parametrize("setting", [{"objective": "hinge"}, {"crf_learning_rate": 0.5}, {"word_masking": 0.1}])
def test_a_stock_trainer_refuses_our_settings(tmp_path, stock, setting):
    args = trainer_for(tmp_path, **setting).args  # also after ours has taken them
    with pytest.raises(ValueError, match=f"would ignore {next(iter(setting))}. Use hf_structured.StructuredTrainer"):
        stock(tiny.tagger(), args)


def test_it_takes_our_arguments_without_them(tmp_path):
    assert transformers.Trainer(tiny.tagger(), tiny.arguments(tmp_path)).args.max_steps == 4


def brevity(completions, **_):
    return [-len(text) for text in completions]


@pytest.mark.parametrize(("head", "key"), [("decoder", "source"), ("causal", "prompt")])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "have no reference"),
        ({"objective_kwargs": {"cost": brevity}, "mle_steps": 0}, "this Hinge needs one"),
        ({"objective_kwargs": {"cost": brevity, "positive": "cheapest"}}, "Set mle_steps to 0"),
    ],
)
def test_a_stream_without_references_never_trains_on_a_loss_of_zero(tmp_path, head, key, settings, message):
    with pytest.raises(ValueError, match=message):
        trained(tmp_path, head, rows=Stream([{key: "a b"}] * 4), objective="hinge", generation_max_length=2, **settings)


@pytest.mark.parametrize("first", [0, 1])
def test_nor_does_one_such_row_among_others(tmp_path, first):
    rows = [{"source": "a b"}, {"source": "b", "target": "a"}]
    with pytest.raises(ValueError, match="no reference"):
        trained(tmp_path, "decoder", rows=Stream([rows[first], rows[1 - first]]), objective="hinge")


def test_nor_do_tokenized_rows_with_no_label(tmp_path):
    rows = Stream([{"input_ids": [4, 5], "labels": [-100, -100]}] * 4)
    with pytest.raises(ValueError, match="this Hinge needs one"):
        trained(tmp_path, "causal", rows=rows, objective="hinge", mle_steps=0)


def test_kept_lists_are_reused_under_word_masking(tmp_path):
    settings = {"objective_kwargs": {"search": {"refresh_every": 9}}, "mle_steps": 0, "word_masking": 0.5}
    trainer = trained(tmp_path, "decoder", rows=4, objective="hinge", logging_steps=1, **settings)
    assert [entry["reuse_rate"] for entry in trainer.state.log_history if "reuse_rate" in entry] == [0, 1, 1, 1]


def test_a_t5_encoder_trains_as_a_tagger_and_a_generator_keeps_its_cache(tmp_path):
    model = hs.AutoStructuredModelForTokenClassification.from_config(tiny.config("t5"), id2label=tiny.TAGS)
    assert trained(tmp_path / "tagger", model=model, max_steps=1).state.global_step == 1
    assert trainer_for(tmp_path / "generator", "decoder").model.config.use_cache
