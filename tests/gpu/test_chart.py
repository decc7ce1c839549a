"""The span chart on a GPU gives the Numba kernels' answers, and its likelihood never waits for the device."""

import pytest
import torch
from torch.testing import assert_close

import hf_structured as hs
from tests.chart.charts import random_chart

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("kind", ["constrained", "huge_constrained", "no_rules", "rooted"])
@pytest.mark.parametrize("width", [5, 30])
def test_the_likelihood_and_the_best_outputs(kind, width):
    chart, learned = random_chart(kind, lengths=(30, 4, 17), labels=9, width=width)
    moved = [part.detach().cuda().requires_grad_() for part in learned]
    gold = chart.argmax().clamp(min=0)
    gold_there, mask, rooted = gold.cuda(), chart.mask.cuda(), chart.rooted.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        on_gpu = hs.SpanChart(*moved, mask=mask, rooted=rooted)
        loss = on_gpu.likelihood(gold_there)
        found = loss, torch.autograd.grad(loss.sum(), moved)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = chart.likelihood(gold)
    assert_close(found, (expected, torch.autograd.grad(expected.sum(), learned)), check_device=False, equal_nan=True)
    assert_close(on_gpu.topk(3), chart.topk(3), check_device=False)
