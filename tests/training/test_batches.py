"""How rows are split into batches does not change what is learnt, and set-ups where it would are refused."""

import pytest
import torch
from accelerate import ParallelismConfig

from tests import tiny
from tests.runs import HEADS, PLAIN_SGD, Stream, relative_error, trained, trainer_for, weights
from tests.tiny import FAILS_ON_5_17

pytestmark = pytest.mark.timeout(120)


@FAILS_ON_5_17
@pytest.mark.parametrize("head", HEADS)
def test_uneven_micro_batches_and_a_stream_equal_one_big_batch(tmp_path, head):
    def update(rows, size):
        split = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 9 // size}
        run = {"objective": "hinge", "mle_steps": 1, "max_steps": 3, "train_sampling_strategy": "sequential"}
        return weights(trained(tmp_path, head, rows=rows, **PLAIN_SGD, **run, **split).model) - start

    start, rows = weights(HEADS[head][0]()), HEADS[head][1](13)
    expected = update(rows, 9)
    assert relative_error(update(rows, 3), expected) < 1e-4
    assert relative_error(update(Stream(rows), 3), expected) < 1e-4


@pytest.mark.parametrize("kind", [list, Stream])
def test_every_reference_is_learnt_and_scored(tmp_path, kind):
    rows = [{"source": "a", "references": ["ann"]}, {"source": "b", "references": ["bob", "lee", "rome"]}]
    trainer = trainer_for(tmp_path, "decoder", rows=kind(rows), validation=kind(rows))
    (batch,) = trainer.get_train_dataloader()
    targets = trainer.processing_class.batch_decode(batch["labels"], skip_special_tokens=True)
    assert sorted(targets) == ["ann", "bob", "lee", "rome"]
    (batch,) = trainer.get_eval_dataloader()
    assert batch["references"] == [row["references"] for row in rows]


def test_a_stream_is_scored_as_its_list_is(tmp_path):
    rows, trainer = tiny.tagged_rows(11), trainer_for(tmp_path)
    listed, streamed = trainer.predict(rows), trainer.predict(Stream(rows))
    assert streamed.predictions.tolist() == listed.predictions.tolist()
    assert streamed.metrics["test_loss"] == listed.metrics["test_loss"]


@pytest.mark.parametrize("head", HEADS)
def test_rows_of_text_are_grouped_by_length_and_predicted_in_order(tmp_path, head):
    grouped = trainer_for(tmp_path, head, rows=64, train_sampling_strategy="group_by_length")
    shuffled = trainer_for(tmp_path, head, model=grouped.model, rows=64)
    padded = [sum(batch["input_ids"].numel() for batch in run.get_train_dataloader()) for run in (grouped, shuffled)]
    assert padded[0] < padded[1]
    rows = grouped.train_dataset
    assert grouped.predict(rows).label_ids.tolist() == shuffled.predict(rows).label_ids.tolist()


@pytest.mark.parametrize("step", [2, 6])
def test_a_grouped_run_resumes_with_the_same_batches(tmp_path, step):
    run = {"rows": 16, "max_steps": 8, "train_sampling_strategy": "group_by_length"}
    whole = trained(tmp_path / "whole", **run, save_strategy="steps", save_steps=2)
    resumed = trainer_for(tmp_path / "resumed", **run)
    torch.rand(1)  # as a warm-up would, between a branch's being built and trained
    resumed.train(str(tmp_path / "whole" / f"checkpoint-{step}"))
    assert weights(resumed.model).equal(weights(whole.model))


def test_each_epoch_is_grouped_anew(tmp_path):
    loader = trainer_for(tmp_path, rows=16, train_sampling_strategy="group_by_length").get_train_dataloader()
    first, second = ([batch["input_ids"].tolist() for batch in loader] for _ in range(2))
    assert first != second


def test_deepspeed_is_refused(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="DeepSpeed is not supported"):
        tiny.arguments(tmp_path, deepspeed={"zero_optimization": {"stage": 3}})
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    with pytest.raises(ValueError, match="DeepSpeed is not supported"):
        tiny.arguments(tmp_path)


def test_data_parallel_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(type(tiny.arguments(tmp_path)), "n_gpu", 2)
    with pytest.raises(ValueError, match=r"2 GPUs.*accelerate launch"):
        trainer_for(tmp_path)


def test_tensor_parallelism_is_refused(tmp_path):
    with pytest.raises(ValueError, match="tp_size above 1"):
        trainer_for(tmp_path, parallelism_config=ParallelismConfig(tp_size=2))
