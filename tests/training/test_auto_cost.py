"""A generator's `auto` trains for the score that the user picks the best model by, or for the cost that they name."""

import pytest

import hf_structured as hs
from tests import tiny
from tests.runs import trainer_for

COSTS = {"bleu": "bleu", "eval_chrf": "chrf", "edit_rate": "edit_distance", "exact_match": "zero_one"}


@pytest.mark.parametrize(("metric", "cost"), COSTS.items())
def test_auto_takes_the_cost_of_the_chosen_metric(metric, cost, tmp_path):
    args = tiny.arguments(tmp_path, objective="auto", metric_for_best_model=metric)
    rows = tiny.pair_rows(4)
    trainer = hs.StructuredTrainer(tiny.seq2seq(), args, train_dataset=rows, processing_class=tiny.tokenizer())
    assert trainer.phases.record(10)["objective"]["cost"]["name"] == cost


@pytest.mark.parametrize("metric", [None, "loss"])
def test_unasked_only_the_one_pass_decoder_trains_for_bleu(metric, tmp_path):
    def phases(head):
        return trainer_for(tmp_path, head, objective="auto", metric_for_best_model=metric).phases

    assert isinstance(phases("one_pass").objective.cost, hs.BLEU)
    assert phases("decoder").record(10) == trainer_for(tmp_path, "decoder").phases.record(10)


def test_a_reward_gets_less_of_the_likelihood_than_bleu(tmp_path):
    def share(cost):
        args = tiny.arguments(tmp_path, objective="auto", objective_kwargs={"cost": cost})
        trainer = hs.StructuredTrainer(tiny.seq2seq(), args, None, tiny.pair_rows(4), processing_class=tiny.tokenizer())
        return trainer.phases.mle_weight

    assert (share("bleu"), share(lambda completions, **_: [*map(len, completions)])) == (0.7, 0.3)
