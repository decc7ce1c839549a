"""A completion that no reward gives a value takes no part."""

import math
from dataclasses import dataclass

import pytest
import torch

import hf_structured as hs
from hf_structured.objectives.hypotheses import Candidates
from hf_structured.spaces.context import Context
from tests import tiny

VALUES = {"a": -1.0, "b": -3.0, "c": None, "d": -2.5, "ann": 0.0, "bob": None}


def reward(completions, **columns):
    return [VALUES.get(text) for text in completions]


@dataclass(frozen=True)
class Listed(hs.Sample):
    """A search that finds these words."""

    words: str = ""
    is_beam: bool = False

    def __call__(self, space, gold, cost=None):
        outputs = torch.tensor([[[tiny.VOCABULARY.index(word), 1] for word in self.words.split()]])
        return Candidates(space, gold, cost, outputs, space.score(outputs).detach() if self.is_beam else None)


def loss(make, words, gold="ann"):
    search = Listed(len(words.split()), words, is_beam=make is not hs.Reinforce)
    batch = {"input_ids": torch.tensor([[4, 1]]), "labels": torch.tensor([[tiny.VOCABULARY.index(gold), 1]])}
    model = tiny.seq2seq()
    found = model(**batch, objective=make(cost=reward, search=search), context=Context(tokenizer=tiny.tokenizer())).loss
    found.backward()
    return found.detach(), model.shared.weight.grad


def cheapest(**settings):
    return hs.Hinge(**settings, positive="cheapest")


OBJECTIVES = [hs.MinimumRisk, hs.Reinforce, hs.Ranking, hs.Hinge, hs.SoftmaxMargin, cheapest]


@pytest.mark.parametrize("make", OBJECTIVES)
def test_the_loss_is_that_of_the_list_without_it(make):
    torch.testing.assert_close(loss(make, "c a b d"), loss(make, "a b d"))
    value, gradient = loss(make, "c bob")
    assert value == 0 and gradient.abs().max() < 1e-6


def test_a_gold_without_a_value_is_compared_with_nothing():
    assert loss(hs.Hinge, "a b", gold="bob")[0] == 0 < loss(hs.Hinge, "a b")[0]
    with_gold = lambda **settings: hs.MinimumRisk(**settings, include_gold=True)  # noqa: E731
    torch.testing.assert_close(loss(with_gold, "a b", gold="bob"), loss(hs.MinimumRisk, "a b", gold="bob"))


def test_one_value_of_several_is_enough():
    def second(completions):
        return [2 if text == "c" else None for text in completions]

    a, c, bob = hs.Reward([reward, second], weights=[1, 0.5]).values(["a", "c", "bob"], [()] * 3)
    assert (a, c) == (-1, 1) and math.isnan(bob)


def test_raml_learns_no_draw_without_a_value():
    batch = {"input_ids": torch.tensor([[4, 1]]), "labels": torch.tensor([[4, 1]])}
    objective = hs.RAML(cost=lambda completions: [None] * len(completions))
    assert tiny.seq2seq()(**batch, objective=objective, context=Context(tokenizer=tiny.tokenizer())).loss == 0


def test_bayes_risk_puts_it_last():
    def all_but_first(completions):
        return [None, *[-1.0] * (len(completions) - 1)]

    pipe = hs.pipeline("seq2seq", tiny.seq2seq(), tiny.tokenizer(), max_new_tokens=2)
    assert [entry["risk"] for entry in pipe("a", mbr=all_but_first, num_beams=3, top_k=3)] == [1, 1, None]
