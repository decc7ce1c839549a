"""A classifier's cost is linear in its classes."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hf_structured as hs
from hf_structured.spaces.context import Context
from tests import tiny

OBJECTIVES = [
    *(hs.GlobalLikelihood(), hs.Perceptron(), hs.TokenHinge(), hs.RAML(corruption_rate=0.5)),
    *(hs.Hinge(), hs.Hinge(search=hs.Beam(7)), hs.Hinge(cost=hs.CostMatrix({"1->2": 3.0, "0": {"3": 0.1}}))),
    *(hs.SoftmaxMargin(), hs.MinimumRisk(), hs.MinimumRisk(search=hs.Sample(4))),
    lambda space, gold: space.entropy() + space.score(space.argmax()) + space.score(space.rollout()),
]
INPUTS = {"input_ids": torch.tensor([[4, 1], [5, 1], [6, 1]]), "labels": torch.tensor([1, -100, 0])}


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not function.is_view:
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_no_tensor_is_square_in_the_classes(objective):
    model = tiny.classifier(labels=[*map(str, range(500))])
    with Largest() as largest:
        model(**INPUTS, objective=objective, decoding={}).loss.backward()
    assert 500 <= largest.size <= 500 * 32  # the last layer's gradient


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_losses_and_gradients_are_those_of_a_chain_with_one_position(objective):
    model, gold = tiny.classifier(labels=[*"01234"], initializer_range=0.5), INPUTS["labels"][:, None]
    first, second = (Context(model.labels, generator=torch.Generator().manual_seed(0)) for _ in range(2))
    found = model(**INPUTS, objective=objective, context=first).losses
    chain = hs.LinearChain(model(INPUTS["input_ids"]).logits[:, None], torch.zeros(5, 5), mask=gold >= 0)
    chain.context = second
    expected = objective(chain, gold)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(losses.sum(), model.classifier.weight) for losses in (found, expected)]
    torch.testing.assert_close(*gradients)
