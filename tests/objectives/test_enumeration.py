"""Every objective against its formula, summed or maximised over a list of all outputs."""

import pytest
import torch

import hf_structured as hs
from tests.objectives.worlds import (
    LOCAL_DECODERS,
    WORLDS,
    chain_world,
    hamming,
    levenshtein,
    log_sum,
    plain,
)

MATRIX = [[0, 0.5, 2.0, 1.0], [1.5, 0, 0.25, 1.0], [3.0, 0.75, 0, 1.0], [1.0, 2.0, 0.5, 0]]


def matrix_cost(output, gold):
    return sum(MATRIX[g][o] for o, g in zip(output, gold, strict=False)) + abs(len(output) - len(gold))


def cost_and_oracle(name, world):
    size = world.space.traits.size
    return {
        "hamming": (hs.Hamming(scale=1.5), lambda output, gold: 1.5 * hamming(output, gold)),
        "zero_one": (hs.ZeroOne(scale=2), lambda output, gold: 2.0 * (output != gold)),
        "matrix": (hs.CostMatrix(torch.tensor(MATRIX)[:size, :size]), matrix_cost),
        "edits": (hs.EditDistance(), levenshtein),
    }[name]


@pytest.fixture(params=WORLDS)
def world(request):
    return WORLDS[request.param]()


def hinge(cost):
    def formula(table, gold):
        best = max(score + cost(output, gold) for output, score in table.items() if output != gold)
        return (best - table[gold]).relu()

    return formula


def risk(cost, sharpness=1.0):
    def formula(table, gold):
        p = (sharpness * torch.stack(list(table.values()))).softmax(0)
        return sum(share * cost(output, gold) for share, output in zip(p, table, strict=True))

    return formula


def test_perceptron(world):
    losses = hs.Perceptron(search=world.everything)(world.space, world.gold)
    world.assert_equal(losses, world.expect(hinge(lambda output, gold: 0)))


def test_summed_perceptron(world):
    expected = world.expect(lambda table, gold: sum((s - table[gold]).relu() for y, s in table.items() if y != gold))
    world.assert_equal(hs.SummedPerceptron(search=hs.Beam(60))(world.space, world.gold), expected)


@pytest.mark.parametrize("name", ["chain", "global", "qwen2"])
def test_global_likelihood(name):
    world = WORLDS[name]()
    expected = world.expect(lambda table, gold: log_sum(table.values()) - table[gold])
    for search in (world.everything, hs.Beam(60)):
        world.assert_equal(hs.GlobalLikelihood(search=search)(world.space, world.gold), expected)


@pytest.mark.parametrize("cost_name", ["hamming", "zero_one", "matrix", "edits"])
def test_objectives_with_a_cost(world, cost_name):
    cost, oracle = cost_and_oracle(cost_name, world)
    search = hs.Beam(60) if cost_name == "edits" else world.everything
    formulas = {
        hs.Hinge: hinge(oracle),
        hs.SoftmaxMargin: lambda table, gold: log_sum(s + oracle(y, gold) for y, s in table.items()) - table[gold],
        hs.MinimumRisk: risk(oracle),
    }
    for objective, formula in formulas.items():
        world.assert_equal(objective(cost=cost, search=search)(world.space, world.gold), world.expect(formula))


@pytest.mark.parametrize("seed", range(20))
def test_hinge_on_random_chains(seed):
    world = chain_world(seed)
    world.assert_equal(hs.Hinge()(world.space, world.gold), world.expect(hinge(hamming)))


@pytest.mark.parametrize("include_gold", [False, True])
def test_a_short_list_holds_the_best_outputs_and_counts_the_gold_once(include_gold):
    world = chain_world()

    def shortlist(table, gold, with_gold=True):
        return {y: table[y] for y in [*sorted(table, key=table.get)[-3:], *[gold] * with_gold]}

    expected = world.expect(lambda table, gold: log_sum(shortlist(table, gold).values()) - table[gold])
    world.assert_equal(hs.GlobalLikelihood(search=hs.Beam(3))(world.space, world.gold), expected)
    objective = hs.MinimumRisk(search=hs.Beam(3), sharpness=0.5, include_gold=include_gold)
    expected = world.expect(lambda table, gold: risk(hamming, 0.5)(shortlist(table, gold, include_gold), gold))
    world.assert_equal(objective(world.space, world.gold), expected)


@pytest.mark.parametrize("name", LOCAL_DECODERS)
def test_length_normalised_hinge(name):
    world = WORLDS[name]()
    expected = world.expect(
        lambda table, gold: hinge(levenshtein)({y: s * len(gold) / len(y) for y, s in table.items()}, gold)
    )
    objective = hs.Hinge(cost=hs.EditDistance(), search=hs.Beam(60, normalize_length=True))
    world.assert_equal(objective(world.space, world.gold), expected)


def test_a_zero_cost_makes_hinge_the_perceptron(world):
    hinged = hs.Hinge(cost=hs.Hamming(scale=0))(world.space, world.gold)
    world.assert_equal(hinged, hs.Perceptron()(world.space, world.gold), 1e-12)


def chain_steps(world, row, history):
    """Each step's logits, from the raw parameters and the IOB2 rule."""
    emissions, transitions, start, end = world.parameters
    kept = emissions[row][world.gold[row] >= 0]
    for t in range(len(kept)):
        logits = kept[t] + (transitions[history[t - 1]] if t else start) + (end if t == len(kept) - 1 else 0)
        yield logits if t and history[t - 1] else logits + torch.tensor([0, 0, -torch.inf])


def test_teacher_forcing_and_token_hinge_on_a_chain():
    world = chain_world()
    steps = [list(zip(chain_steps(world, row, gold), gold, strict=True)) for row, gold in enumerate(world.golds)]
    expected = torch.stack([sum(-logits.log_softmax(0)[y] for logits, y in row) for row in steps])
    world.assert_equal(hs.TeacherForcing()(world.space, world.gold), expected)

    def token_hinge(logits, y):
        return (max(logits[j] + 2 * MATRIX[y][j] for j in range(3) if j != y) - logits[y]).relu()

    expected = torch.stack([sum(token_hinge(*step) for step in row) for row in steps])
    objective = hs.TokenHinge(margin=2, cost=hs.CostMatrix([row[:3] for row in MATRIX[:3]]))
    world.assert_equal(objective(world.space, world.gold), expected)


@pytest.mark.parametrize("name", LOCAL_DECODERS)
def test_teacher_forcing_and_token_hinge_on_a_decoder(name):
    world = WORLDS[name]()
    world.assert_equal(hs.TeacherForcing()(world.space, world.gold), world.expect(lambda table, gold: -table[gold]))

    def token_hinge(table, gold):
        # The log-probability of a prefix is that of all outputs that begin with it.
        def prefix(start):
            return log_sum(s for y, s in table.items() if y[: len(start)] == start)

        rivals = [max(prefix((*gold[:t], j)) for j in range(4) if j != gold[t]) for t in range(len(gold))]
        return sum((1 + rival - prefix(gold[: t + 1])).relu() for t, rival in enumerate(rivals))

    world.assert_equal(hs.TokenHinge()(world.space, world.gold), world.expect(token_hinge))


@pytest.mark.parametrize("name", ["chain", "global", "qwen2"])
def test_the_sampled_partition_converges(name):
    world = WORLDS[name]()
    exact = world.expect(lambda table, gold: log_sum(table.values()) - table[gold])
    errors = {}
    for k in (8, 600):
        losses = hs.GlobalLikelihood(search=hs.Sample(k))(world.space, world.gold)
        errors[k] = (world.gradient(losses) - world.gradient(exact)).norm() / world.gradient(exact).norm()
    torch.testing.assert_close(losses, exact, atol=0.15, rtol=0)
    assert errors[600] < min(0.15, errors[8] / 2)


@pytest.mark.parametrize("name", ["chain", "local", "gpt2"])
def test_reinforce_estimates_the_gradient_of_the_risk(name):
    world = WORLDS[name]()
    exact = world.gradient(world.expect(risk(hamming)))
    estimate = world.gradient(hs.Reinforce(search=hs.Sample(4000 if name == "chain" else 800))(world.space, world.gold))
    assert (estimate - exact).norm() < 0.2 * exact.norm()


def test_reinforce_is_unbiased_with_two_samples():
    logits = torch.tensor([0.3, -0.2], requires_grad=True)
    chain = hs.LinearChain(logits.expand(20000, 1, 2), torch.zeros(2, 2))
    chain.context.generator = torch.Generator().manual_seed(0)
    losses = hs.Reinforce(search=hs.Sample(2))(chain, torch.zeros(20000, 1, dtype=torch.long))
    (estimate,), (exact,) = (torch.autograd.grad(value, logits) for value in (losses.mean(), logits.softmax(0)[1]))
    torch.testing.assert_close(estimate, exact, atol=0.01, rtol=0)


def test_sampled_risk_counts_a_repeated_sample_once():
    world = chain_world()
    world.space.emissions, world.space.transitions = world.space.emissions * 0, world.space.constraints().transitions
    world.space.start, world.space.end = world.space.constraints().start, world.space.end * 0
    losses = hs.MinimumRisk(search=hs.Sample(600))(world.space, world.gold)
    for loss, table, gold in zip(losses, world.tables, world.golds, strict=True):
        assert loss.item() == pytest.approx(sum(hamming(output, gold) for output in table) / len(table))


def test_an_sgd_step_on_the_perceptron_is_the_textbook_update():
    torch.manual_seed(0)
    words, gold, rate = [0, 2, 1, 2], [1, 0, 2, 2], 0.5
    table, crf = torch.nn.Parameter(torch.randn(3, 3)), hs.CRF(3)
    crf.transitions.data.normal_()
    chain = crf(table[torch.tensor([words])])
    predicted = plain(chain.argmax()[0])
    assert list(predicted) != gold
    expected_table, expected_moves = table.detach().clone(), crf.transitions.detach().clone()
    for path, sign in ((gold, rate), (predicted, -rate)):
        for t, tag in enumerate(path):
            expected_table[words[t], tag] += sign
            if t:
                expected_moves[path[t - 1], tag] += sign
    hs.Perceptron()(chain, torch.tensor([gold])).sum().backward()
    torch.optim.SGD([table, *crf.parameters()], lr=rate).step()
    torch.testing.assert_close(table.data, expected_table)
    torch.testing.assert_close(crf.transitions.data, expected_moves)


@pytest.mark.parametrize("gold", [[0, 0], [1, 1]])
def test_a_tie_updates_and_a_clear_win_does_not(gold):
    for lead, updates in ((0.0, True), (0.1, False)):
        emissions = (lead * torch.eye(2)[gold])[None].requires_grad_()
        loss = hs.Perceptron()(hs.LinearChain(emissions, torch.zeros(2, 2)), torch.tensor([gold]))
        loss.sum().backward()
        assert loss.item() == 0
        assert bool(emissions.grad.any()) == updates


EVERY = [
    *(cls() for cls in (hs.Perceptron, hs.SummedPerceptron, hs.Hinge, hs.TokenHinge, hs.TeacherForcing, hs.RAML)),
    *(cls() for cls in (hs.GlobalLikelihood, hs.SoftmaxMargin, hs.MinimumRisk, hs.Reinforce)),
    *(cls(cost=hs.ZeroOne()) for cls in (hs.Hinge, hs.SoftmaxMargin, hs.MinimumRisk, hs.RAML)),
    *(hs.TeacherForcing(roll_in=cls(rate=1)) for cls in (hs.ScheduledSampling, hs.DynamicOracle)),
]


@pytest.mark.parametrize("objective", EVERY, ids=lambda objective: type(objective).__name__)
def test_an_empty_row_or_a_single_legal_path_has_no_loss_and_a_finite_gradient(objective):
    emissions = torch.randn(2, 2, 2, generator=torch.Generator().manual_seed(0)).requires_grad_()
    only_first = torch.tensor([0, -torch.inf])
    chain = hs.LinearChain(emissions, only_first.expand(2, 2), only_first, mask=torch.tensor([[1, 1], [0, 0]]))
    losses = objective(chain, torch.zeros(2, 2, dtype=torch.long))
    losses.sum().backward()
    torch.testing.assert_close(losses, torch.zeros(2), atol=1e-5, rtol=0)
    torch.testing.assert_close(emissions.grad, torch.zeros(2, 2, 2), atol=1e-5, rtol=0)


@pytest.mark.parametrize("objective", [hs.Perceptron(), hs.Hinge(), hs.TokenHinge(), hs.SummedPerceptron()])
def test_a_margin_does_not_hide_nan(objective):
    chain = hs.LinearChain(torch.full((1, 2, 3), torch.nan), torch.zeros(3, 3))
    assert objective(chain, torch.zeros(1, 2, dtype=torch.long)).isnan().all()
