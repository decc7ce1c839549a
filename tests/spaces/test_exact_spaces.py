"""One contract for the chain and the chart, held to a list of all their outputs."""

from collections import Counter
from math import inf

import pytest
import torch
from torch.testing import assert_close

import hf_structured as hs
from hf_structured.spaces.context import Context
from tests.chart import charts
from tests.kernels.chains import random_chain
from tests.oracles import enumerate_chain

CASES = ["chain holed", "chain constrained"]
CASES += [f"{backend} {kind}" for backend in ("numba", "torch") for kind in charts.KINDS]


@pytest.fixture
def build(monkeypatch):
    """A space, what it learns, and for each row its legal outputs with their scores."""

    def built(case, **options):
        backend, kind = case.split()
        if backend == "torch":
            monkeypatch.setenv("HF_STRUCTURED_REFERENCE_KERNELS", "1")
        if backend != "chain":
            chart, learned = charts.random_chart(kind, **options)
            return chart, learned, charts.enumerate_chart(chart)
        *learned, mask = random_chain(kind, shape=(6, 4, 3), **options)
        rows = enumerate_chain(*learned, mask)
        listed = [(torch.tensor(row.paths, dtype=torch.long).reshape(-1, 4), row.scores) for row in rows]
        return hs.LinearChain(*learned, mask), learned, listed

    return built


def enumerated(name, rows, size):
    def of_row(outputs, scores):
        chances = scores.softmax(0)
        if name == "marginals":
            return torch.tensordot(chances, (outputs[..., None] == torch.arange(size)).double(), 1)
        return scores.logsumexp(0) if name == "log_partition" else -(chances * scores.log_softmax(0)).sum()

    return torch.stack([of_row(*row) for row in rows])


def gradients(values, learned, **options):
    weights = torch.randn(values.shape, generator=torch.Generator().manual_seed(1)).to(values)
    return torch.autograd.grad(values, learned, weights, retain_graph=True, materialize_grads=True, **options)


def keys(outputs):
    return list(map(tuple, outputs.flatten(1).tolist()))


@pytest.mark.parametrize("case", CASES)
def test_sums_and_their_gradients(build, case):
    space, learned, rows = build(case)
    for name in ("log_partition", "marginals", "entropy"):
        found, expected = getattr(space, name)(), enumerated(name, rows, space.traits.size)
        assert_close(found, expected, rtol=1e-9, atol=1e-9)
        assert_close(gradients(found, learned), gradients(expected, learned), rtol=1e-7, atol=1e-7)
        with torch.inference_mode():
            assert_close(getattr(space, name)(), found)


@pytest.mark.parametrize("case", [case for case in CASES if case.endswith(("constrained", " forced"))])
def test_float32_under_autocast(build, case):
    space, learned, rows = build(case, dtype=torch.float32)
    for name in ("log_partition", "marginals", "entropy"):
        with torch.autocast("cpu", torch.bfloat16):
            found = getattr(space, name)()
            found_gradients = gradients(found, learned)
        expected = enumerated(name, rows, space.traits.size).float()
        assert_close((found, found_gradients), (expected, gradients(expected, learned)), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("case", [*CASES, "numba tied", "torch tied"])
def test_the_best_outputs_and_their_scores(build, case):
    space, learned, rows = build(case)
    for k in (1, 2, 40):
        outputs, scores = space.topk(k)
        assert not scores.requires_grad and space.argmax().equal(outputs[:, 0])
        for (legal, values), found, found_scores in zip(rows, outputs, scores, strict=True):
            best, table = (
                values.sort(descending=True)[0][:k].tolist(),
                dict(zip(keys(legal), values.tolist(), strict=True)),
            )
            assert found_scores.tolist() == pytest.approx(best + [-inf] * (k - len(best)))
            assert [table[key] for key in dict.fromkeys(keys(found[: len(best)]))] == pytest.approx(best)
            assert (found[len(best) :] == -100).all()
    present = scores > -inf
    found = space.score(outputs.clamp(min=0))[present]
    expected = torch.stack(
        [rows[row][1][keys(rows[row][0]).index(keys(outputs[row])[rank])] for row, rank in present.nonzero()]
    )
    assert_close((found, gradients(found, learned)), (expected, gradients(expected, learned)))


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.endswith(("constrained", "rooted", "narrow", "forced_no_rules"))]
)
def test_sample_frequencies(build, case):
    space, _, rows = build(case)
    space.context, draws = Context(generator=torch.Generator().manual_seed(0)), 4000
    for (legal, scores), drawn in zip(rows, space.sample(draws), strict=True):
        seen = Counter(keys(drawn))
        assert set(seen) <= set(keys(legal)) or (not len(legal) and (drawn == -100).all())
        for key, chance in zip(keys(legal), scores.softmax(0).tolist(), strict=True):
            assert abs(seen[key] - chance * draws) <= 4.5 * (draws * chance * (1 - chance)) ** 0.5 + 3


@pytest.mark.parametrize("case", ["chain holed", "numba constrained", "numba no_rules", "torch rooted"])
def test_second_derivatives(build, case):
    space, learned, rows = build(case)

    def curvature(values):
        first = gradients(values.square(), learned, create_graph=True)
        return gradients(sum(gradient.sin().sum() for gradient in first), learned)

    for name in ("log_partition", "marginals"):
        assert_close(curvature(getattr(space, name)()), curvature(enumerated(name, rows, space.traits.size)))


@pytest.mark.parametrize("table", range(2))
@pytest.mark.parametrize("case", ["chain plain", "numba plain", "torch plain"])
def test_nan_reaches_the_result(build, case, table):
    space, learned, _ = build(case)
    learned[table].detach()[(*[0] * (learned[table].dim() - 1), 1)] = torch.nan
    outputs, scores = space.topk(2)
    for value in space.log_partition(), space.entropy(), space.marginals(), scores:
        assert value[0].isnan().any()
        assert table > 0 or value[-1].isfinite().all()
    assert (outputs[0, 0] >= 0).any() and (outputs < space.traits.size).all()
