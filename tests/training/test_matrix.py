"""Every objective learns a toy task on every head that it fits."""

import copy
from functools import cache

import pytest
import torch
from transformers import TrainerCallback

import hf_structured as hs
from hf_structured.objectives.base import Mixture
from hf_structured.objectives.presets import resolve
from hf_structured.tasks import collator_for
from tests import tiny

SOLVED = 0.9
HEADS = {**tiny.HEADS, "global": (lambda: tiny.seq2seq(normalization="global"), tiny.pair_rows)}
HEADS["causal"] = (tiny.causal, tiny.pair_rows)
STEPWISE = [head for head in HEADS if head not in ("lattice", "chart")]
SEQUENCES = [head for head in STEPWISE if head != "classifier"]
CASES = [
    *((name, {}, HEADS) for name in ("mle", "global_likelihood", "perceptron", "summed_perceptron", "hinge")),
    *((name, {}, HEADS) for name in ("softmax_margin", "minimum_risk", "raml")),
    ("reinforce", {"search": {"name": "sample", "k": 8}}, HEADS),
    ("ranking", {}, HEADS),
    ("ranking", {"include_gold": True}, HEADS),
    ("token_hinge", {}, STEPWISE),
    ("teacher_forcing", {}, STEPWISE),
    *(
        ("teacher_forcing", {"roll_in": r}, SEQUENCES)
        for r in ("scheduled_sampling", "dynamic_oracle", "input_dropout")
    ),
    ("global_likelihood", {"search": "sample"}, ["tagger", "global"]),
    ("hinge", {"cost": "span_f1"}, ["tagger", "chart"]),
    ("hinge", {"cost": "zero_one"}, ["tagger"]),
    ("hinge", {"cost": "bleu"}, ["decoder"]),
    ("hinge", {"cost": "hamming"}, ["decoder"]),
    ("raml", {"cost": "edit_distance"}, ["tagger", "decoder"]),
]
MATRIX = [
    pytest.param(head, name, settings, id="-".join([head, name, *map(str, settings.values())]))
    for name, settings, heads in CASES
    for head in heads
]


class StopWhenSolved(TrainerCallback):
    def on_evaluate(self, args, state, control, metrics, **kwargs):
        self.score = next(metrics[key] for key in ("eval_exact_match", "eval_f1") if key in metrics)
        control.should_training_stop |= self.score >= SOLVED


@cache
def undecided(head):
    """A model that gives each source its target or, more often, a wrong one.

    Risk and sampled sums see only outputs that the model already proposes, so on text they cannot start from nothing.
    Nor can ranking, on a chart either: its loss is 0 once a few wrong outputs are in order, with the gold unseen.
    """
    make, rows = HEADS[head]
    model, right = make(), rows(16)
    wrong = [row | {"references": [row["source"] if head == "lattice" else "d"]} for row in right]
    if head == "chart":
        wrong = [row | {"spans": []} for row in right]
    batch = collator_for(model, tiny.tokenizer())(right + 2 * wrong)
    batch.pop("references", None)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(80):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    return model


def train(folder, head, name, settings, sign, max_steps):
    """The score on new rows, and the steps taken."""
    make, rows = HEADS[head]
    model, stop = make(), StopWhenSolved()
    warm = model.traits.text and (name in ("minimum_risk", "reinforce") or settings.get("search") == "sample")
    if name == "ranking" and not settings.get("include_gold"):
        warm = model.traits.text or head == "chart"
    model, rate = (copy.deepcopy(undecided(head)), 2e-3) if warm else (model, 1e-2)
    objective, mle_weight = resolve(name, settings, model.traits)
    if head == "global" and name in ("reinforce", "token_hinge"):  # only the likelihood ties these to the raw scores
        objective = Mixture(objective, mle_weight)
    if head == "chart" and name in ("minimum_risk", "reinforce"):  # from nothing, the least risk is to give no span
        objective = Mixture(objective, mle_weight)
    schedule = {"max_steps": max_steps, "mle_steps": 0, "learning_rate": rate, "lr_scheduler_type": "constant"}
    sizes = {"per_device_train_batch_size": 16, "per_device_eval_batch_size": 24, "generation_max_length": 8}
    trainer = hs.StructuredTrainer(
        model,
        tiny.arguments(folder, eval_strategy="steps", eval_steps=10, **schedule, **sizes),
        train_dataset=rows(64),
        eval_dataset=rows(24, seed=1),
        processing_class=tiny.tokenizer(),
        objective=lambda space, gold: sign * objective(space, gold),
        callbacks=[stop],
    )
    steps = trainer.train().global_step
    return stop.score, steps


@pytest.mark.slow
@pytest.mark.parametrize(("head", "name", "settings"), MATRIX)
def test_the_task_is_solved_and_not_with_the_sign_flipped(tmp_path, head, name, settings):
    score, steps = train(tmp_path, head, name, settings, sign=1, max_steps=150)
    assert score >= SOLVED
    assert train(tmp_path, head, name, settings, sign=-1, max_steps=steps)[0] < 0.5
