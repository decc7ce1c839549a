"""The chart as a GPU runs it: few operations, no waits, and memory quadratic in the length."""

import weakref
from math import inf

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import hf_structured as hs
from benchmarks.chart import count_operations, training_steps
from tests.chart.charts import KINDS, enumerate_chart, random_chart


@pytest.fixture
def in_torch(monkeypatch):
    return lambda: monkeypatch.setenv("HF_STRUCTURED_REFERENCE_KERNELS", "1")


def test_a_step_on_a_hundred_words_takes_few_operations_and_only_a_search_waits():
    likelihood, hinge = map(count_operations, training_steps(1, 100, 100, labels=2).values())
    assert 100 < likelihood["operations"] < 2500 and likelihood["waits"] == 0
    assert hinge["operations"] < 2500 and hinge["waits"] == 1


def test_the_count_sees_each_kind_of_wait():
    x = torch.ones(2)
    reads = [lambda: bool(x[0]), x.nonzero, lambda: x[x > 0], lambda: x.cpu(), lambda: x.numpy(force=True)]
    assert [count_operations(read)["waits"] for read in reads] == [1] * len(reads)


@pytest.mark.parametrize("width", [3, 6])
@pytest.mark.parametrize("has_rules", [True, False])
def test_sums_and_gradients_read_no_value(width, has_rules):
    """The meta device has no values, so it raises where a GPU would be waited for."""
    with torch.device("meta"):
        learned = [torch.empty(shape, requires_grad=True) for shape in [(2, 6, width, 4), (4, 4)][: 1 + has_rules]]
        mask, gold = torch.empty(2, 6, dtype=torch.bool), torch.empty(2, 6, width, dtype=torch.long)
    chart = hs.SpanChart(*learned, mask=mask, rooted=True)
    loss = chart.likelihood(gold) + hs.SoftmaxMargin()(chart, gold)
    assert [found.shape for found in torch.autograd.grad(loss.sum(), learned)] == [part.shape for part in learned]
    assert chart.marginals().shape == learned[0].shape


class PeakMemory(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes, self.peak = weakref.WeakKeyDictionary(), 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if isinstance(result := operator(*args, **(kwargs or {})), torch.Tensor) and not operator.is_view:
            self.sizes[result.untyped_storage()] = result.untyped_storage().nbytes()
            self.peak = max(self.peak, sum(self.sizes.values()))
        return result


def test_twice_the_words_take_at_most_four_times_the_memory(in_torch):
    steps, peaks = [training_steps(1, words, words, labels=3)["likelihood"] for words in (40, 80)], []
    in_torch()
    for step in steps:
        with PeakMemory() as memory:
            step()
        peaks.append(memory.peak)
    assert 3 < peaks[1] / peaks[0] < 4.1


@pytest.mark.parametrize("kind", KINDS)
def test_the_likelihood_and_its_gradient(kind, in_torch):
    in_torch()
    chart, learned = random_chart(kind)
    rows = enumerate_chart(chart)
    kept = [index for index, (outputs, _) in enumerate(rows) if len(outputs)]
    gold = torch.stack([outputs[-1] if len(outputs) else outputs.new_zeros(outputs.shape[1:]) for outputs, _ in rows])
    found = chart.likelihood(gold)[kept]
    expected = torch.stack([rows[index][1].logsumexp(0) - rows[index][1][-1] for index in kept])
    weights = torch.arange(1.0, len(kept) + 1).double()
    assert_close(*((side, torch.autograd.grad(side, learned, weights)) for side in (found, expected)))


@pytest.mark.parametrize("rooted", [False, True])
@pytest.mark.parametrize("width", [1, 3, 7, 9])
def test_any_labelling_scores_as_in_numba(width, rooted, in_torch):
    chart, _ = random_chart("plain", lengths=(7, 4, 0, 1), labels=4, width=width)
    chart, draws = hs.SpanChart(chart.scores, chart.rules, chart.mask, rooted), torch.Generator().manual_seed(0)
    shape = 4, 300, 7, width
    outputs = torch.randint(1, 4, shape, generator=draws) * (torch.rand(shape, generator=draws) < 0.2)
    expected = chart.score(outputs)
    assert expected.isfinite().any() and (width == 1 or (expected == -inf).any())
    in_torch()
    assert_close(chart.score(outputs), expected)


def test_a_mistake_that_only_a_wait_would_show_gives_nan(in_torch):
    in_torch()
    scores, gold = torch.zeros(3, 3, 2, 4), torch.zeros(3, 3, 2, dtype=torch.long)
    gold[1, 0, 1] = 4
    chart = hs.SpanChart(scores, mask=torch.tensor([[1, 1, 0], [1, 1, 1], [1, 0, 1]]))
    assert chart.score(gold).isnan().tolist() == [False, True, True]
    assert chart.log_partition().isnan().tolist() == [False, False, True]
    with pytest.raises(ValueError, match="padding on the right"):
        chart.argmax()
