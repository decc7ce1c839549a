"""Patience counts only past the switch, and the run ends on its best model."""

import pytest

import hf_structured as hs
from tests import tiny
from tests.runs import trainer_for, weights


def run(folder, scores, resume=None, **settings):
    """The score of each step is scripted."""
    extras = {"compute_metrics": lambda _: {"f1": scores[trainer.state.global_step - 1]}}
    settings = {"max_steps": len(scores), "eval_steps": 1, "early_stopping_patience": 2, **settings}
    trainer = trainer_for(folder, validation=2, extras=extras, **settings)
    return trainer, trainer.train(resume).metrics


@pytest.mark.parametrize(
    ("settings", "scores", "stops", "best"),
    [
        ({}, [1, 3, 2, 3, 9, 9], 4, 2),
        ({}, [1, 0, 2, 1, 3, 2], 6, 5),
        ({"objective": "hinge", "mle_steps": 4}, [5, 4, 3, 2, 3, 4, 9, 9], 6, 1),
        ({"objective": "hinge", "mle_steps": 3}, [5, 4, 3, 4, 6, 5, 5, 9], 7, 5),
        ({"metric_for_best_model": "f1", "greater_is_better": False}, [3, 1, 2, 2, 0], 4, 2),
    ],
)
def test_where_it_stops_and_what_it_keeps(tmp_path, settings, scores, stops, best):
    trainer, metrics = run(tmp_path, scores, **settings)
    assert (trainer.state.global_step, metrics["best_step"]) == (stops, best)
    kept = hs.AutoStructuredModelForTokenClassification.from_pretrained(tmp_path / f"checkpoint-{best}")
    assert weights(trainer.model).equal(weights(kept))


def test_a_resumed_run_has_no_more_patience(tmp_path):
    scores = [3, 2, 2, 9, 9]
    run(tmp_path, scores, save_strategy="steps", save_steps=1)
    assert run(tmp_path / "again", scores, str(tmp_path / "checkpoint-2"))[0].state.global_step == 3


def test_it_evaluates_each_epoch_and_needs_data_for_that(tmp_path):
    assert trainer_for(tmp_path, validation=2, early_stopping_patience=1).args.eval_strategy == "epoch"
    with pytest.raises(ValueError, match="needs validation data"):
        trainer_for(tmp_path, early_stopping_patience=1)
    with pytest.raises(ValueError, match="at least 1"):
        tiny.arguments(tmp_path, early_stopping_patience=0)
