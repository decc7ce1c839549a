"""Beams that are kept for some steps, against a loop that keeps them by hand and scores with the stock model."""

import pytest
import torch

import hf_structured as hs
from tests import decoders, tiny
from tests.objectives.test_ranking import cheapest_hinge, ranking
from tests.objectives.worlds import hamming, levenshtein, log_sum
from tests.runs import PLAIN_SGD, relative_error, trained, weights, with_dropout

A, B, C = (2, 3, 3, 2, 1), (3, 1), (2, 2, 1)
PAIRS = [(A, (4, 5, 1)), (B, (6, 1)), (C, (5, 5, 4, 1)), (A, (5, 1))]  # two batches; A comes with two references
ROWS = [{"input_ids": list(source), "attention_mask": [1] * len(source), "labels": list(y)} for source, y in PAIRS]
STEPS, RATE = 5, 0.2


def with_run_ons(cost):
    """An output that is cut beyond the gold's length also pays what an empty one would."""
    return lambda y, gold: cost(y, gold) + (cost((1,), gold) if y[-1] != 1 and len(y) > len(gold) else 0)


edits, mismatches = with_run_ons(levenshtein), with_run_ons(hamming)


def hinge(table, gold, gold_score, cost):
    return (max(score + cost(y, gold) for y, score in table.items() if y != gold) - gold_score).relu()


def softmax_margin(table, gold, gold_score):
    return log_sum([gold_score, *(s + edits(y, gold) for y, s in table.items() if y != gold)]) - gold_score


CASES = {
    "ranking": (hs.Ranking, hs.EditDistance(), {}, lambda table, y, _: ranking(table, y, edits, 0.001)),
    "cheapest": (
        hs.Hinge,
        hs.EditDistance(),
        {"positive": "cheapest"},
        lambda t, y, _: cheapest_hinge(t, y, edits),
    ),
    "softmax_margin": (hs.SoftmaxMargin, hs.EditDistance(), {}, softmax_margin),
    "costs in the search": (hs.Hinge, hs.Hamming(), {}, lambda *given: hinge(*given, mismatches)),
}


def by_hand(name, every):
    """The weights after plain SGD, and for each step whether each row's list was an old one."""
    model, lists, reused = decoders.model("bart"), {}, []
    _, cost, _, formula = CASES[name]
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for step in range(STEPS):
        batch, loss = PAIRS[2 * (step % 2) :][:2], 0
        for source, gold in batch:
            key = (source, gold) if isinstance(cost, hs.Hamming) else source
            reused.append(key in lists and step - lists[key][0] < every)
            if not reused[-1]:
                space = decoders.space(model, [2 * len(gold) + 3], [source])
                costs = cost.bound(space.context) if isinstance(cost, hs.Hamming) else None
                lists[key] = step, decoders.listed(space.beam(4, torch.tensor([gold]), costs)[0][0])
            gold_score, *scores = decoders.scores(model, source, [gold, *lists[key][1]])
            loss = loss + formula(dict(zip(lists[key][1], scores, strict=True)), gold, gold_score) / 2 - gold_score / 2
        optimizer.zero_grad()
        (loss / sum(len(gold) for _, gold in batch)).backward()
        optimizer.step()
    return weights(model), torch.tensor(reused).view(STEPS, 2).double().mean(1).tolist()


def run(folder, name, every, model=None, **changes):
    objective, cost, options, _ = CASES[name]
    settings = {
        **PLAIN_SGD,
        **{"learning_rate": RATE, "lr_scheduler_type": "constant", "max_steps": STEPS, "logging_steps": 1},
        **{
            "mle_steps": 0,
            "mle_weight": 0.5,
            "train_sampling_strategy": "sequential",
            "per_device_train_batch_size": 2,
        },
        "extras": {"objective": objective(cost, hs.Beam(4, refresh_every=every), **options)},
    }
    return trained(folder, "decoder", model or decoders.model("bart"), ROWS, **settings | changes)


def reuse_rates(trainer):
    return [entry["reuse_rate"] for entry in trainer.state.log_history if "reuse_rate" in entry]


@pytest.mark.parametrize("name", CASES)
def test_a_list_serves_until_it_is_too_old(name, tmp_path):
    (expected, reused), trainer = by_hand(name, 3), run(tmp_path, name, 3)
    assert relative_error(weights(trainer.model), expected) < 1e-6
    assert reuse_rates(trainer) == reused
    assert relative_error(by_hand(name, 1)[0], expected) > 1e-3  # so the old lists do differ from new ones


def test_accumulation_changes_nothing(tmp_path):
    trainer = run(tmp_path, "ranking", 3, per_device_train_batch_size=1, gradient_accumulation_steps=2)
    assert relative_error(weights(trainer.model), by_hand("ranking", 3)[0]) < 1e-6


def test_a_resumed_run_has_the_old_lists(tmp_path):
    def start():
        return with_dropout(tiny.seq2seq("t5"))

    settings = {"structured_dropout": True, "adversarial_step": 0.05}
    unbroken = run(tmp_path / "a", "cheapest", 4, start(), save_strategy="steps", save_steps=2, **settings)
    resumed = run(tmp_path / "b", "cheapest", 4, start(), resume=tmp_path / "a" / "checkpoint-2", **settings)
    assert weights(resumed.model).equal(weights(unbroken.model))
    assert reuse_rates(resumed) == reuse_rates(unbroken) == [0, 0.5, 1, 1, 0]


def test_old_lists_are_dropped_and_a_second_run_starts_without_any(tmp_path):
    trainer = run(tmp_path, "ranking", 2, save_strategy="steps", save_steps=2, overwrite_output_dir=True)
    assert len(torch.load(tmp_path / "checkpoint-2" / "candidates.pt")) == 1  # C's, from the second step
    first = reuse_rates(trainer)
    trainer.train()
    assert reuse_rates(trainer) == first


def test_without_a_trainer_every_call_searches():
    space, gold = decoders.space(decoders.model("bart"), [5, 5, 5]), torch.tensor([[4, 1]] * 3)
    kept, plain = (hs.Ranking(search=hs.Beam(4, refresh_every=every))(space, gold) for every in (9, 1))
    assert kept.equal(plain) and plain.any()
