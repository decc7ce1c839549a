import itertools
import math
from collections import Counter

import pytest
import torch

import hf_structured as hs
from hf_structured.spaces.decoder.space import DecoderSpace
from hf_structured.tasks.generation.seq2seq.encoded import EncodedBatch
from tests import tiny
from tests.objectives.worlds import (
    EOS,
    LOCAL_DECODERS,
    WORLDS,
    assert_frequencies,
    chain_world,
    decoder_world,
    hamming,
    levenshtein,
    log_sum,
    plain,
    seeded,
)

ORDINARY = (2, 3, 4)


@pytest.mark.parametrize("name", WORLDS)
@pytest.mark.parametrize("cold", [{"temperature": 1e-3}, {"temperature": 0}, {"corruption_rate": 0}])
@pytest.mark.parametrize("cost", [hs.Hamming(), hs.EditDistance(), hs.ZeroOne()])
def test_cold_raml_is_the_likelihood(name, cold, cost):
    world = WORLDS[name]()
    world.assert_equal(hs.RAML(cost=cost, **cold)(world.space, world.gold), world.space.likelihood(world.gold))


def test_a_chain_draws_legal_paths_in_proportion_to_their_reward():
    world, matrix = chain_world(), [[0, 0.5, 2], [1, 0, 0.3], [1.5, 0.2, 0]]
    outputs, _, _ = hs.RAML(cost=hs.CostMatrix(matrix), temperature=0.9, samples=4000).draw(world.space, world.gold)
    for drawn, table, gold in zip(outputs, world.tables, world.golds, strict=True):
        costs = {path: sum(matrix[g][p] for g, p in zip(gold, path, strict=True)) for path in table}
        assert_frequencies(drawn, {path: math.exp(-cost / 0.9) for path, cost in costs.items()})


def test_a_decoder_draws_replacements_in_proportion_to_their_reward():
    world = decoder_world(size=5)
    outputs, _, _ = hs.RAML(cost=hs.Hamming(scale=2), temperature=1.5, samples=4000).draw(world.space, world.gold)
    for drawn, gold in zip(outputs, world.golds, strict=True):
        near = [(*body, EOS) for body in itertools.product(ORDINARY, repeat=len(gold) - 1)]
        assert_frequencies(drawn, {output: math.exp(-2 * hamming(output, gold) / 1.5) for output in near})


def test_a_decoder_draws_edit_scripts_in_proportion_to_their_reward():
    world = decoder_world(size=5)
    outputs, _, _ = hs.RAML(cost=hs.EditDistance(), temperature=0.7, samples=6000).draw(world.space, world.gold)
    assert world.golds[1] == (2, EOS)
    gap = [((), 0), *(((token,), 1) for token in ORDINARY)]
    word = [((), 1), *(((token,), int(token != 2)) for token in ORDINARY)]
    weights = Counter()
    for script in itertools.product(gap, word, gap):
        weights[(*(t for tokens, _ in script for t in tokens), EOS)] += math.exp(-sum(n for _, n in script) / 0.7)
    assert_frequencies(outputs[1], weights)


def test_importance_weights_reach_the_expected_loss_for_another_cost():
    world = chain_world()

    def expected(table, gold):
        payoff = torch.tensor([-levenshtein(path, gold) / 0.8 for path in table], dtype=torch.float64).softmax(0)
        return (payoff * (log_sum(table.values()) - torch.stack(list(table.values())))).sum()

    objective = hs.RAML(cost=hs.EditDistance(), temperature=0.8, corruption_rate=0.5, samples=6000)
    world.assert_equal(objective(world.space, world.gold), world.expect(expected), tolerance=0.06)


@pytest.mark.parametrize("name", LOCAL_DECODERS)
def test_importance_weights_on_a_decoder(name):
    world = WORLDS[name](size=5)
    objective = hs.RAML(cost=hs.ZeroOne(), temperature=0.5, corruption_rate=0.3, samples=4000)
    outputs, weights, _ = objective.draw(world.space, world.gold)
    on_gold = sum(w for w, output in zip(weights[0], outputs[0], strict=True) if plain(output) == world.golds[0])
    assert on_gold == pytest.approx(1 / (1 + 8 * math.exp(-2)), abs=0.03)


@pytest.mark.parametrize("cost", [hs.Hamming(), hs.EditDistance()])
def test_the_rate_is_realised_and_special_tokens_stay(cost):
    model, tokenizer = tiny.seq2seq(vocab_size=20), tiny.tokenizer()
    gold = torch.tensor([[3, *[5] * 30, 2, *[6] * 30, EOS]] * 200)
    batch = EncodedBatch(model, {"input_ids": gold[:, :2]})
    space = DecoderSpace(batch, model.traits, torch.full((200,), 80), seeded(tokenizer=tokenizer))
    objective = hs.RAML(cost=cost, corruption_rate=0.1)
    for output in objective.draw(space, gold)[0][:, 0]:
        assert [token for token in plain(output) if not 4 <= token < len(tokenizer)] == [3, 2, EOS]
        assert output[0] == 3
    objective(space, gold)
    assert space.context.statistics["corruption_rate"].mean() == pytest.approx(0.1, abs=0.012)
