"""The user's own objective or cost is tried before the first update, and the trial leaves no trace."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import hf_structured as hs
from tests import tiny
from tests.runs import Stream, trained, trainer_for, weights, with_dropout


class Averaged(hs.Objective):
    def loss(self, space, gold):
        return space.likelihood(gold).mean()


@dataclass(frozen=True)
class Reward(hs.Cost):
    def measure(self, output, gold, context):
        return float(output == gold)


@pytest.mark.parametrize(
    ("head", "objective", "settings", "message"),
    [
        ("tagger", lambda space, gold: space.likelihood(gold).mean(), {}, r"one loss for each row, \[4\], not \[\]"),
        ("tagger", lambda space, gold: space.likelihood(gold).mean(), {"mle_weight": 0.5}, "one loss for each row"),
        ("tagger", lambda space, gold: 1.0, {}, "not a float"),
        ("tagger", Averaged(), {"rows": Stream(tiny.tagged_rows(8))}, "one loss for each row"),
        ("classifier", lambda space, gold: space.likelihood(gold)[:, None], {}, r"not \[4, 1\]"),
        ("tagger", hs.Hinge(lambda output, gold: float(output == gold), hs.Beam(2)), {}, "For a reward"),
        ("tagger", hs.Hinge(Reward(), hs.Beam(2)), {"mle_steps": 0}, "For a reward"),
        ("decoder", hs.MinimumRisk(Reward()), {}, "For a reward"),
        ("decoder", hs.MinimumRisk(hs.TextCost(lambda text, gold: float(text == gold))), {}, "For a reward"),
    ],
)
def test_a_fault_is_refused_before_the_first_update(tmp_path, head, objective, settings, message):
    trainer = trainer_for(tmp_path, head, extras={"objective": objective}, **settings)
    before = weights(trainer.model)
    with pytest.raises(ValueError, match=message):
        trainer.train()
    assert weights(trainer.model).equal(before)


@pytest.mark.parametrize("kind", [list, Stream])
def test_the_trial_uses_up_no_rows_and_no_draws(tmp_path, monkeypatch, kind):
    def noisy(space, gold):
        return space.likelihood(gold) * (torch.rand(()) + random.random() + np.random.rand())

    def run():
        model, rows = with_dropout(tiny.tagger()), kind(tiny.tagged_rows(16))
        return weights(trained(tmp_path, model=model, rows=rows, extras={"objective": noisy}).model)

    rehearsed = run()
    monkeypatch.setattr("hf_structured.training.loss.StepLoss.dry_run", lambda *_: None)
    assert run().equal(rehearsed)
