"""The objectives on a chart, against their formulas over a list of all outputs."""

import pytest
import torch
from torch.testing import assert_close

import hf_structured as hs
from hf_structured.spaces.context import Context
from tests import tiny
from tests.chart.charts import enumerate_chart, random_chart

LABELS = ("O", "X", "X ⊃ Y")
MATRIX = torch.tensor([[0, 0.5, 2], [3, 0, 0.25], [1, 1.5, 0]], dtype=torch.float64)


def span_f1_cost(output, gold):
    found, wanted = (
        {(cell, kind) for cell, label in enumerate(side.tolist()) if label > 0 for kind in LABELS[label].split(" ⊃ ")}
        for side in (output, gold)
    )
    return 1 - 2 * len(found & wanted) / (len(found) + len(wanted)) if found or wanted else 0


COSTS = {
    "hamming": (hs.Hamming(), lambda output, gold: (output != gold).sum()),
    "zero_one": (hs.ZeroOne(), lambda output, gold: (output != gold).any()),
    "matrix": (hs.CostMatrix(MATRIX), lambda output, gold: MATRIX[gold[gold >= 0], output[gold >= 0]].sum()),
    "span_f1": (hs.SpanF1(), span_f1_cost),
}
FORMULAS = {
    hs.Hinge: lambda s, c, gold: ((s + c)[~gold].max() - s[gold][0]).clamp(min=0),
    hs.SoftmaxMargin: lambda s, c, gold: (s + c).logsumexp(0) - s[gold][0],
    hs.MinimumRisk: lambda s, c, gold: (s.softmax(0) * c).sum(),
    hs.Perceptron: lambda s, c, gold: (s[~gold].max() - s[gold][0]).clamp(min=0),
    hs.GlobalLikelihood: lambda s, c, gold: s.logsumexp(0) - s[gold][0],
}


def world(kind, lengths=(3, 2, 1)):
    chart, learned = random_chart(kind, lengths=lengths)
    chart.context = Context(LABELS, generator=torch.Generator().manual_seed(0))
    rows = enumerate_chart(chart)
    return chart, learned, rows, torch.stack([outputs[2 * len(outputs) // 3] for outputs, _ in rows])


def by_formula(formula, measure, rows, golds):
    losses = []
    for (outputs, scores), gold in zip(rows, golds.flatten(1), strict=True):
        costs = torch.tensor([float(measure(output, gold)) for output in outputs.flatten(1)], dtype=torch.float64)
        losses.append(formula(scores, costs, (outputs.flatten(1) == gold).all(1)))
    return torch.stack(losses)


def assert_same(found, expected, learned):
    weights = torch.arange(1.0, len(found) + 1, dtype=torch.float64)
    gradients = [torch.autograd.grad(side, learned, weights, retain_graph=True) for side in (found, expected)]
    assert_close((found, gradients[0]), (expected, gradients[1]), rtol=1e-6, atol=1e-6)
    assert gradients[1][0].abs().max() > 1e-3


@pytest.mark.parametrize("kind", ["plain", "rooted", "no_rules"])
@pytest.mark.parametrize(
    ("objective", "cost"), [(o, c) for o in FORMULAS for c in (COSTS if "cost" in o.__dataclass_fields__ else [None])]
)
def test_an_objective_is_its_formula(kind, objective, cost):
    chart, learned, rows, gold = world(kind)
    options = {"cost": COSTS[cost][0]} if cost else {}
    options |= {"search": hs.Beam(max(len(scores) for _, scores in rows))} if cost == "span_f1" else {}
    expected = by_formula(FORMULAS[objective], COSTS[cost or "hamming"][1], rows, gold)
    assert_same(objective(**options)(chart, gold), expected, learned)
    if objective is not hs.MinimumRisk or cost == "span_f1":
        assert_same(objective(**options)(chart, gold), expected, learned)


@pytest.mark.parametrize("kind", ["plain", "no_rules", "forced", "narrow"])
def test_the_likelihood_is_the_log_partition_less_the_score(kind):
    chart, learned = random_chart(kind, lengths=(3, 1, 2, 3))
    chart = hs.SpanChart(chart.scores[:3], chart.rules, chart.mask[:3])  # a forced last row has no output
    rows = enumerate_chart(chart)
    gold = torch.stack([outputs[-1] for outputs, _ in rows])
    expected = by_formula(FORMULAS[hs.GlobalLikelihood], COSTS["hamming"][1], rows, gold)
    assert_same(chart.likelihood(gold), expected, learned)


def test_rows_of_one_word_are_not_taken_for_lists():
    chart, learned, rows, gold = world("plain", lengths=(1, 1, 1))
    assert_same(hs.Hinge()(chart, gold), by_formula(FORMULAS[hs.Hinge], COSTS["hamming"][1], rows, gold), learned)


def test_raml_and_reinforce_have_the_expected_gradients():
    chart, learned, rows, gold = world("rooted")
    for objective, formula in (
        (hs.RAML(temperature=0.7, samples=8000), lambda s, c, _: -((-c / 0.7).softmax(0) * s.log_softmax(0)).sum()),
        (hs.Reinforce(search=hs.Sample(8000)), FORMULAS[hs.MinimumRisk]),
    ):
        sides = objective(chart, gold), by_formula(formula, COSTS["hamming"][1], rows, gold)
        assert_close(
            *(torch.autograd.grad(side.sum(), learned, retain_graph=True) for side in sides), rtol=0, atol=0.04
        )


@pytest.mark.parametrize("name", ["teacher_forcing", "token_hinge"])
def test_objectives_that_need_steps_are_refused_when_the_trainer_is_built(name, tmp_path):
    arguments, data = tiny.arguments(tmp_path, objective=name), {"train_dataset": tiny.span_rows(4)}
    with pytest.raises(ValueError, match="step-by-step logits, which a span chart lacks"):
        hs.StructuredTrainer(tiny.span_model(), arguments, processing_class=tiny.tokenizer(), **data)
