"""The lattice against a list of every output, each scored by the definition."""

import itertools
import math

import pytest
import torch

import hf_structured as hs
from hf_structured.spaces.context import Context
from hf_structured.spaces.lattice.space import Choices, Lattice, connect, place
from tests import tiny

PAD = -100
TOKENS = 3
BLANK = TOKENS


def enumerate_row(choices, row, slots, per_token):
    """{labels: score}: emissions, and transitions between the slots that are not unused spare ones."""
    labels, emissions, left, right = (part[row] for part in choices)
    blank, scores = labels.max(), {}
    offered = [[i for i, score in enumerate(emissions[t]) if score > -math.inf] for t in range(slots)]
    for picks in itertools.product(*offered):
        used = [(t, i) for t, i in enumerate(picks) if labels[t, i] != blank or (t + 1) % per_token == 0]
        score = emissions[range(slots), picks].sum() + sum(left[a] @ right[b] for a, b in itertools.pairwise(used))
        scores[tuple(labels[range(slots), picks].tolist())] = score
    return scores


def text(labels, blank=BLANK):
    return tuple(label for label in labels if label not in (blank, PAD))


class Case:
    """Rows of two source tokens and of one, with random scores."""

    def __init__(self, per_token, tokens=TOKENS):
        torch.manual_seed(per_token)
        self.lengths = [2 * per_token, per_token]
        shape = (2, self.lengths[0], tokens + 1)
        self.parts = [torch.randn(*shape, *more, dtype=torch.float64, requires_grad=True) for more in ((), (2,), (2,))]
        choices = Choices(torch.rand(shape).argsort(2), *self.parts)
        live = torch.arange(shape[1]) < torch.tensor(self.lengths)[:, None]
        context = Context(generator=torch.Generator().manual_seed(0))
        ordinary = torch.arange(tokens) > 0
        self.lattice = Lattice(*connect(choices, live, per_token, tokens), ordinary, tokens, context)
        self.rows = [enumerate_row(choices, row, slots, per_token) for row, slots in enumerate(self.lengths)]
        self.gold = torch.randint(tokens + 1, shape[:2]).masked_fill(~live, PAD)

    def key(self, labels, row):
        assert set(labels[self.lengths[row] :].tolist()) <= {PAD}
        return tuple(labels[: self.lengths[row]].tolist())


@pytest.fixture(scope="module", params=[(1, 3), (2, 3), (3, 2)], ids=["1 slot", "2 slots", "3 slots"])
def case(request):
    return Case(*request.param)


def assert_same_with_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected)
    weights = torch.arange(1, len(found) + 1).to(found)
    gradients = [torch.autograd.grad(values @ weights, inputs, retain_graph=True) for values in (found, expected)]
    torch.testing.assert_close(*gradients)


def test_partition(case):
    expected = torch.stack([torch.stack(list(row.values())).logsumexp(0) for row in case.rows])
    assert_same_with_gradients(case.lattice.log_partition(), expected, case.parts)


def test_topk_lists_every_output_once_in_order(case):
    outputs, scores = case.lattice.topk(len(case.rows[0]) + 1)
    for row, listed in enumerate(case.rows):
        ranked = sorted(listed, key=lambda labels: -listed[labels].item())
        assert [case.key(output, row) for output in outputs[row, : len(ranked)]] == ranked
        assert case.key(case.lattice.argmax()[row], row) == ranked[0]
        expected = torch.stack([listed[labels] for labels in ranked])
        torch.testing.assert_close(scores[row, : len(ranked)], expected)
        torch.testing.assert_close(case.lattice.score(outputs)[row, : len(ranked)], expected)
        assert (scores[row, len(ranked) :] == -math.inf).all()


def test_an_output_off_the_lattice_scores_minus_infinity(case):
    outputs = case.gold.clone()
    outputs[0, 1] = 99
    assert case.lattice.score(outputs).isfinite().tolist() == [False, True]


DEFINITIONS = {
    "likelihood": (hs.GlobalLikelihood(), lambda s, c, gold: s.logsumexp(0) - gold),
    "perceptron": (hs.Perceptron(), lambda s, c, gold: (s[c > 0].max() - gold).relu()),
    "hinge": (hs.Hinge(), lambda s, c, gold: ((s + c)[c > 0].max() - gold).relu()),
    "softmax_margin": (hs.SoftmaxMargin(), lambda s, c, gold: (s + c).logsumexp(0) - gold),
    "risk": (hs.MinimumRisk(), lambda s, c, gold: s.softmax(0) @ c),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_objectives(case, name):
    objective, definition = DEFINITIONS[name]
    expected = []
    for row, listed in enumerate(case.rows):
        gold = case.key(case.gold[row], row)
        costs = torch.tensor([sum(a != b for a, b in zip(labels, gold, strict=True)) for labels in listed]).double()
        expected.append(definition(torch.stack(list(listed.values())), costs, listed[gold]))
    assert_same_with_gradients(objective(case.lattice, case.gold), torch.stack(expected), case.parts)


def test_text_costs_ignore_where_the_blanks_are():
    gold = torch.tensor([[BLANK, 1, BLANK, 2], [BLANK, 1, PAD, PAD]])
    outputs = torch.tensor([[[1, 2, BLANK, BLANK]], [[2, 1, PAD, PAD]]])
    assert hs.EditDistance()(Case(2).lattice, outputs, gold).tolist() == [[0], [1]]


def test_samples_follow_the_distribution():
    case, draws = Case(2), 20_000
    for row, samples in enumerate(case.lattice.sample(draws)):
        seen, counts = samples.unique(dim=0, return_counts=True)
        shares = {case.key(labels, row): count / draws for labels, count in zip(seen, counts, strict=True)}
        listed = case.rows[row]
        for labels, probability in zip(listed, torch.stack(list(listed.values())).softmax(0), strict=True):
            assert abs(shares.get(labels, 0) - probability) < 0.012


def test_neighbours_follow_the_costs_and_leave_special_tokens_alone():
    lattice, gold = Case(2).lattice, torch.tensor([[BLANK, 1, BLANK, 0], [2, 0, PAD, PAD]])
    outputs, log_probs, edits = lattice.neighbours(gold, 4000, hs.Hamming().bound(Context()))
    assert torch.equal(outputs == 0, (gold == 0)[:, None].expand_as(outputs))
    editable, total = torch.tensor([[3.0], [1.0]]), 1 + 2 / math.e  # each has two ordinary alternatives
    torch.testing.assert_close(log_probs.float(), -edits - editable * math.log(total))
    torch.testing.assert_close(edits.float().mean(1, keepdim=True), editable * (1 - 1 / total), atol=0.04, rtol=0)


def test_k_best_gives_distinct_texts_with_their_confidences():
    case, k = Case(2), 20
    tokens, log_probs, confidences = case.lattice.k_best(k)
    for row, listed in enumerate(case.rows):
        shares = dict(zip(listed, torch.stack(list(listed.values())).softmax(0).tolist(), strict=True))
        best_paths = {}
        for labels in sorted(shares, key=shares.get, reverse=True):
            best_paths.setdefault(text(labels), labels)
        assert (log_probs[row] > -math.inf).sum() == min(k, len(best_paths))
        for rank, (words, path) in enumerate(list(best_paths.items())[:k]):
            assert text(tokens[row, rank].tolist()) == words
            assert log_probs[row, rank].exp().item() == pytest.approx(shares[path])
            slots = [t for t, label in enumerate(path) if label != BLANK]
            expected = [sum(share for other, share in shares.items() if other[t] == path[t]) for t in slots]
            assert confidences[row, rank].tolist() == pytest.approx(expected + [0] * (tokens.shape[2] - len(words)))


@pytest.mark.parametrize("seed", range(10))
def test_placement_is_the_best_of_all(seed):
    torch.manual_seed(seed)
    slots, counts = torch.tensor([6, 4, 3, 2]), torch.tensor([3, 4, 1, 0])
    targets = torch.randint(TOKENS, (4, 4)).masked_fill(torch.arange(4) >= counts[:, None], PAD)
    gains = 10 * torch.randn(4, 6, 4)
    placed = place(targets, gains, torch.arange(6) < slots[:, None], BLANK)
    for row, (size, count) in enumerate(zip(slots.tolist(), counts.tolist(), strict=True)):
        best = max(itertools.combinations(range(size), count), key=lambda at: gains[row, at, range(count)].sum())
        expected = [targets[row, best.index(t)].item() if t in best else BLANK for t in range(size)]
        assert placed[row].tolist() == expected + [PAD] * (6 - size)


def defined_choices(model, source):
    """Every label of every slot of one row, from the backbone's full logits: no pruning and no packing."""
    size, per_token, seen = model.config.vocab_size, model.options["slots_per_token"], []
    output_layer, shifted = model.get_output_embeddings(), torch.tensor([[0, *source[0, :-1]]])
    with output_layer.register_forward_pre_hook(lambda _, args: seen.append(args[0])):
        encoded = model.stock_forward(input_ids=source, decoder_input_ids=shifted).encoder_last_hidden_state
    states, gates, features = model.crf(seen[0], encoded, output_layer.weight[source])
    log_probs = (output_layer(states) + getattr(model, "final_logits_bias", 0)).log_softmax(2)
    own = source.repeat_interleave(per_token, 1)[..., None]
    copy, blank = (gates[..., 0].exp() + (gates[..., 1] + log_probs.gather(2, own)).exp()).log().split(1, 2)
    labels = torch.arange(size + 1).expand(*own.shape[:2], -1)
    embeddings = output_layer.weight[labels.where(labels < size, own)]
    factors = model.crf.transitions(embeddings, (labels == own) + 2 * (labels == size), features)
    return Choices(labels, torch.cat([log_probs.scatter(2, own, copy), blank], 2), *factors)


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_a_model_whose_lattice_holds_the_vocabulary(kind):
    torch.manual_seed(0)
    config = tiny.config(kind, vocab_size=4)
    model = hs.AutoStructuredModelForSeq2SeqLM.from_config(config, decoder="crf", bidirectional=False).double().eval()
    for parameter in [*model.crf.parameters(), *model.buffers()]:
        torch.nn.init.normal_(parameter, std=0.5)
    source, labels, seen = torch.tensor([[2, 1]]), torch.tensor([[3, 2, 1]]), {}

    def likelihood(space, gold):
        seen.update(space=space, gold=tuple(gold[0].tolist()))
        return space.likelihood(gold)

    output = model(input_ids=source, labels=labels, objective=likelihood, decoding={})
    listed = enumerate_row(defined_choices(model, source), 0, 4, 2)
    log_partition = torch.stack(list(listed.values())).logsumexp(0)[None]
    assert len(listed) == 5**4 and text(seen["gold"], 4) == (3, 2, 1)
    assert text(output.decoded[0].tolist(), 4) == text(max(listed, key=listed.get), 4)
    torch.testing.assert_close(seen["space"].log_partition(), log_partition)
    assert_same_with_gradients(output.losses, log_partition - listed[seen["gold"]], list(model.parameters()))
