import itertools
import random

import pytest
import torch

import hf_structured as hs
from hf_structured.spaces.decoder.space import DecoderSpace
from hf_structured.spaces.outputs import from_lists
from tests.objectives.worlds import (
    EOS,
    LOCAL_DECODERS,
    WORLDS,
    assert_frequencies,
    chain_world,
    hamming,
    levenshtein,
    plain,
    seeded,
)

ROLL_INS = [hs.ScheduledSampling, hs.DynamicOracle, hs.InputDropout]


@pytest.mark.parametrize("name", WORLDS)
@pytest.mark.parametrize("roll_in", ROLL_INS)
def test_a_zero_rate_is_plain_teacher_forcing(name, roll_in):
    world = WORLDS[name]()
    losses = hs.TeacherForcing(roll_in=roll_in(rate=0))(world.space, world.gold)
    world.assert_equal(losses, hs.TeacherForcing()(world.space, world.gold), 1e-10)


@pytest.mark.parametrize(
    ("schedule", "at_a_quarter"), [("linear", 0.25), ("exponential", 0.7183), ("inverse_sigmoid", 0.0701)]
)
def test_schedules_rise_from_nothing_to_the_rate(schedule, at_a_quarter):
    roll_in = hs.ScheduledSampling(rate=0.5, schedule=schedule)
    assert [roll_in.rate_at(p) for p in (0, 0.25, 1)] == pytest.approx([0, 0.5 * at_a_quarter, 0.5], abs=1e-4)


def cross_entropy(logits, gold):
    return torch.nn.functional.cross_entropy(logits.transpose(1, 2), gold, reduction="none").sum(1)


@pytest.mark.parametrize("name", LOCAL_DECODERS)
def test_scheduled_sampling_feeds_the_prediction_for_one_position_to_the_next(name):
    world = WORLDS[name]()
    predicted = world.stock_logits(world.gold).argmax(-1)
    assert (predicted != world.gold)[:, 0].any()
    losses = hs.TeacherForcing(roll_in=hs.ScheduledSampling(rate=1, greedy=True))(world.space, world.gold)
    world.assert_equal(losses, cross_entropy(world.stock_logits(predicted), world.gold))


def test_scheduled_sampling_mixes_the_gold_with_draws_at_the_scheduled_rate():
    p = torch.tensor([0.5, 0.2, 0.3])
    chain = hs.LinearChain(p.log().expand(4000, 1, 3), torch.zeros(3, 3))
    chain.context = seeded(progress=0.5)
    steps = hs.ScheduledSampling(rate=0.8)(chain, torch.ones(4000, 1, dtype=torch.long))
    assert_frequencies(steps.history, {(0,): 0.4 * 0.5, (1,): 0.6 + 0.4 * 0.2, (2,): 0.4 * 0.3})


def test_a_sampled_o_before_a_gold_i_has_a_finite_loss():
    world = chain_world()
    world.space.emissions = world.space.emissions + torch.tensor([50, 0, 0])
    losses = hs.TeacherForcing(roll_in=hs.ScheduledSampling(rate=1))(world.space, world.gold)
    assert losses.isfinite().all()
    assert world.gradient(losses).isfinite().all()


def test_a_chain_rolls_out_from_its_step_distributions():
    torch.manual_seed(0)
    emissions, transitions = torch.randn(3, 2), torch.randn(2, 2)
    chain = hs.LinearChain(emissions.expand(4000, 3, 2), transitions, mask=torch.tensor([1, 0, 1]).expand(4000, 3))
    chain.context = seeded()
    weights = {
        (a, b): float(emissions[0].softmax(0)[a] * (emissions[2] + transitions[a]).softmax(0)[b])
        for a, b in itertools.product(range(2), repeat=2)
    }
    assert_frequencies(chain.rollout(), weights)


@pytest.mark.parametrize("seed", range(8))
def test_the_edit_oracle_equals_brute_force(seed):
    rng = random.Random(seed)
    golds = [[*rng.choices((2, 3, 4), k=rng.randint(0, 3)), EOS] for _ in range(3)]
    histories = [rng.choices((2, 3, 4), k=rng.randint(1, 4)) for _ in golds]
    targets = DecoderSpace.best_next(from_lists(histories), from_lists(golds))
    endings = [ending for n in range(4) for ending in itertools.product((2, 3, 4), repeat=n)]
    for row, (history, gold) in enumerate(zip(histories, golds, strict=True)):
        for t in range(len(history)):
            errors = {ending: levenshtein((*history[:t], *ending), tuple(gold[:-1])) for ending in endings}
            best = {(*ending, EOS)[0] for ending, error in errors.items() if error == min(errors.values())}
            assert sorted(plain(targets[row, t])) == sorted(best)


@pytest.mark.parametrize("seed", range(8))
def test_the_chain_oracle_equals_brute_force(seed):
    world = chain_world(seed)
    steps = hs.DynamicOracle(rate=1)(world.space, world.gold)
    for row, (table, gold) in enumerate(zip(world.tables, world.golds, strict=True)):
        history = plain(steps.history[row])
        for t, targets in enumerate(steps.targets[row][world.gold[row] >= 0]):
            errors = {path: hamming(path, gold) for path in table if path[:t] == history[:t]}
            assert set(plain(targets)) == {path[t] for path, error in errors.items() if error == min(errors.values())}


@pytest.mark.parametrize("name", LOCAL_DECODERS)
def test_the_oracles_targets_share_a_steps_loss(name):
    world = WORLDS[name]()
    roll_in = hs.DynamicOracle(rate=1)
    steps = roll_in(world.space, world.gold)
    world.space.context = seeded()
    log_probs = world.stock_logits(steps.history).log_softmax(-1)
    assert max(len(plain(targets)) for row in steps.targets for targets in row) > 1
    expected = [
        sum(-log_probs[row, t, list(plain(steps.targets[row, t]))].mean() for t in range(len(plain(history))))
        for row, history in enumerate(steps.history)
    ]
    world.assert_equal(hs.TeacherForcing(roll_in=roll_in)(world.space, world.gold), torch.stack(expected))


@pytest.mark.parametrize("name", LOCAL_DECODERS)
def test_input_dropout_zeroes_embeddings_and_transition_rows(name):
    objective = hs.TeacherForcing(roll_in=hs.InputDropout(rate=1))
    world = WORLDS[name]()
    logits = world.stock_logits(world.gold, lambda embeddings: embeddings * torch.tensor([1, 0, 0])[:, None])
    world.assert_equal(objective(world.space, world.gold), cross_entropy(logits, world.gold))
    emissions, gold = torch.randn(2, 3, 4), torch.tensor([[0, 1, 2], [3, 3, 1]])
    torch.testing.assert_close(
        objective(hs.LinearChain(emissions, torch.randn(4, 4)), gold), cross_entropy(emissions, gold)
    )


@pytest.mark.parametrize("by", ["token", "type"])
def test_input_dropout_frequencies(by):
    chain = hs.LinearChain(torch.zeros(3000, 3, 2), torch.zeros(2, 2))
    chain.context = seeded()
    withheld = hs.InputDropout(rate=0.3, by=by)(chain, torch.tensor([1, 0, 1]).expand(3000, 3)).withheld
    odds = 0.3 / 0.7
    patterns = list(itertools.product((0, 1), repeat=3))
    weights = {p: odds ** sum(p) if by == "token" else (p[0] == p[2]) * odds ** sum(p[:2]) for p in patterns}
    assert_frequencies(withheld.long(), weights)
