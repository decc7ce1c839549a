"""The objectives that compare candidates with each other, against their formulas over a list of all outputs."""

from dataclasses import replace

import pytest
import torch

import hf_structured as hs
from hf_structured.objectives.base import check_objective
from hf_structured.objectives.presets import describe, resolve
from tests.objectives.test_presets import TRAITS
from tests.objectives.worlds import WORLDS, chain_world, decoder_world, hamming, levenshtein

COSTS = {
    "hamming": (hs.Hamming(scale=1.5), lambda output, gold: 1.5 * hamming(output, gold)),
    "edits": (hs.EditDistance(), levenshtein),
}


def ranking(table, gold, cost, margin):
    costs = {output: cost(output, gold) for output in table}
    rank = {output: sum(other < costs[output] for other in costs.values()) for output in table}
    pairs = [(a, b) for a in table for b in table if costs[a] < costs[b]]
    return sum(((table[b] - table[a] + margin * (rank[b] - rank[a])).relu() for a, b in pairs), 0 * max(table.values()))


def cheapest_hinge(table, gold, cost):
    positive = min(table, key=lambda output: (cost(output, gold), -table[output].item()))
    gaps = {output: cost(output, gold) - cost(positive, gold) for output in table}
    excesses = [table[output] + gap - table[positive] for output, gap in gaps.items() if gap > 0]
    return max(excesses).relu() if excesses else 0 * table[positive]


def best(table, k):
    return {output: table[output] for output in sorted(table, key=table.get)[-k:]}


def per_token(table, gold):
    return {output: score * len(gold) / len(output) for output, score in table.items()}


@pytest.mark.parametrize("cost_name", COSTS)
@pytest.mark.parametrize("name", WORLDS)
def test_on_all_outputs(name, cost_name):
    world, (cost, oracle) = WORLDS[name](), COSTS[cost_name]
    losses = hs.Ranking(cost, hs.Beam(60), margin=0.1)(world.space, world.gold)
    world.assert_equal(losses, world.expect(lambda table, gold: ranking(table, gold, oracle, 0.1)))
    losses = hs.Hinge(cost, hs.Beam(60), positive="cheapest")(world.space, world.gold)
    world.assert_equal(losses, world.expect(lambda table, gold: cheapest_hinge(table, gold, oracle)))


@pytest.mark.parametrize("seed", range(8))
def test_on_a_short_list_that_may_lack_the_gold(seed):
    world = chain_world(seed)
    for with_gold in (False, True):
        expected = world.expect(
            lambda table, gold, n=with_gold: ranking(
                best(table, 4) | {y: table[y] for y in [gold] * n}, gold, hamming, 0.5
            )
        )
        objective = hs.Ranking(search=hs.Beam(4), margin=0.5, include_gold=with_gold)
        world.assert_equal(objective(world.space, world.gold), expected)
    expected = world.expect(lambda table, gold: cheapest_hinge(best(table, 4), gold, hamming))
    world.assert_equal(hs.Hinge(search=hs.Beam(4), positive="cheapest")(world.space, world.gold), expected)


def test_the_short_lists_do_lack_the_gold():
    worlds = [chain_world(seed) for seed in range(8)]
    listed = [gold in best(table, 4) for world in worlds for table, gold in zip(world.tables, world.golds, strict=True)]
    assert any(listed) and not all(listed)


def test_normalised_by_length():
    world, search = decoder_world(), hs.Beam(60, normalize_length=True)
    expected = world.expect(lambda table, gold: ranking(per_token(table, gold), gold, levenshtein, 0.01 * len(gold)))
    world.assert_equal(hs.Ranking(hs.EditDistance(), search, margin=0.01)(world.space, world.gold), expected)
    expected = world.expect(lambda table, gold: cheapest_hinge(per_token(table, gold), gold, levenshtein))
    world.assert_equal(hs.Hinge(hs.EditDistance(), search, positive="cheapest")(world.space, world.gold), expected)


def test_a_repeated_sample_counts_once():
    emissions = torch.tensor([[[0.0, 0.5]]], requires_grad=True)
    chain, gold = hs.LinearChain(emissions, torch.zeros(2, 2)), torch.tensor([[0]])
    chain.context.generator = torch.Generator().manual_seed(0)
    assert hs.Ranking(search=hs.Sample(40), margin=0.25)(chain, gold).item() == 0.75
    assert hs.Hinge(search=hs.Sample(40), positive="cheapest")(chain, gold).item() == 1.5


@pytest.mark.parametrize("objective", [hs.Ranking(), hs.Hinge(search=hs.Beam(), positive="cheapest")])
def test_nothing_to_compare_has_no_loss_and_nan_is_not_hidden(objective):
    emissions = torch.zeros(2, 2, 2, requires_grad=True)
    only_first, gold = torch.tensor([0, -torch.inf]), torch.zeros(2, 2, dtype=torch.long)
    chain = hs.LinearChain(emissions, only_first.expand(2, 2), only_first, mask=torch.tensor([[1, 1], [0, 0]]))
    losses = objective(chain, gold)
    losses.sum().backward()
    assert not losses.any() and not emissions.grad.any()
    assert objective(hs.LinearChain(emissions + torch.nan, torch.zeros(2, 2)), gold).isnan().all()


@pytest.mark.parametrize("head", ["tagger", "classifier", "decoder", "global"])
def test_the_cheapest_positive_by_name_gets_a_search_that_fits(head):
    objective, _ = resolve("hinge", {"positive": "cheapest"}, TRAITS[head])
    check_objective(objective, TRAITS[head])
    assert describe(objective)["positive"] == "cheapest"


def test_a_record_names_the_refresh():
    assert describe(replace(hs.Beam(), refresh_every=5))["refresh_every"] == 5


@pytest.mark.parametrize(
    ("head", "name", "settings", "message"),
    [
        ("tagger", "ranking", {"search": "exact"}, "Use search=Beam"),
        ("tagger", "hinge", {"positive": "cheapest", "search": "exact"}, "Use search=Beam"),
        ("tagger", "hinge", {"positive": "cheap"}, "Did you mean 'cheapest'"),
        ("tagger", "ranking", {"search": {"refresh_every": 5}}, "for autoregressive decoders"),
        ("decoder", "ranking", {"search": {"k": 1}, "include_gold": False}, "k of 2 or more"),
        ("decoder", "ranking", {"margin": -1}, "margin must be"),
        ("decoder", "ranking", {"cost": {"scale": 0}}, "scale must be a number above 0"),
        ("decoder", "ranking", {"search": {"early_update": True}}, "whole outputs"),
        ("decoder", "hinge", {"search": {"refresh_every": 0}}, "at least 1"),
        ("decoder", "hinge", {"search": {"refresh_every": 2, "early_update": True}}, "drop refresh_every"),
    ],
)
def test_refusals_name_what_works(head, name, settings, message):
    with pytest.raises(ValueError, match=message):
        check_objective(resolve(name, settings, TRAITS[head])[0], TRAITS[head])
