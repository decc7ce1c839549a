"""A NaN among the scores shows in the loss, even where the search steps round it."""

import itertools

import pytest
import torch

import hf_structured as hs
from hf_structured.tasks import collator_for
from tests import tiny

SEARCHES = [hs.Exact(), hs.Beam(2), hs.Sample(2)]
LOSSES = [kind(search=search) for kind in (hs.Perceptron, hs.Hinge, hs.SoftmaxMargin) for search in SEARCHES]
LOSSES += [hs.SummedPerceptron(), hs.TokenHinge(), hs.Hinge(hs.ZeroOne()), hs.MinimumRisk(search=hs.Beam(2))]


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_one_nan_emission_spoils_its_row_and_no_other(loss):
    torch.manual_seed(0)
    emissions, transitions, gold = torch.randn(2, 4, 3), torch.randn(3, 3), torch.randint(3, (2, 4))
    mask = torch.tensor([[True] * 3 + [False], [True] * 4])
    for position, tag in itertools.product(range(4), range(3)):
        broken = emissions.clone()
        broken[0, position, tag] = torch.nan
        found = loss(hs.LinearChain(broken, transitions, mask=mask), gold)
        assert found.isnan().tolist() == [position < 3, False], (position, tag)  # padding may hold anything


@pytest.mark.parametrize("loss", [hs.Perceptron(), hs.Hinge(), hs.SummedPerceptron()], ids=str)
@pytest.mark.parametrize("part", range(3))
def test_so_does_one_in_the_moves(loss, part):
    moves = [torch.zeros(3, 3), torch.zeros(3), torch.zeros(3)]
    moves[part].view(-1)[-1] = torch.nan
    assert loss(hs.LinearChain(torch.randn(1, 3, 3), *moves), torch.zeros(1, 3, dtype=torch.long)).isnan().all()


@pytest.mark.parametrize("loss", [hs.Perceptron(), hs.Hinge()], ids=str)
@pytest.mark.parametrize(
    ("head", "options"),
    [("classifier", {}), ("decoder", {}), ("decoder", {"normalization": "global"}), ("lattice", {})],
)
def test_and_one_logit_of_any_head(loss, head, options):
    make, rows = tiny.HEADS[head]
    model = make(**options)
    batch = collator_for(model, tiny.tokenizer())([row for row in rows(6) if row.get("label") != "place"])
    batch = {key: value for key, value in batch.items() if torch.is_tensor(value)}
    if head == "lattice":  # it reads the output layer's weights itself
        model.crf.gate_bias.data[0, 0] = torch.nan
    layer = model.get_output_embeddings() or model.classifier
    layer.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, torch.tensor(2), torch.nan))
    assert model(**batch, objective=loss).loss.isnan()


def test_and_one_score_of_a_chart_unless_its_span_does_not_fit():
    scores, gold = torch.randn(2, 3, 3, 2), torch.zeros(2, 3, 3, dtype=torch.long)
    scores[0, 0, 1, 1] = scores[1, 2, 1, 1] = torch.nan
    gold[:, torch.arange(3)[:, None] + torch.arange(3) >= 3] = -100
    assert hs.Hinge()(hs.SpanChart(scores), gold).isnan().tolist() == [True, False]
