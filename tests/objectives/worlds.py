"""Spaces small enough to list, each with an oracle that scores every output without the product's help."""

import itertools
from dataclasses import dataclass
from functools import partial

import torch
import transformers

import hf_structured as hs
from hf_structured.spaces.context import Context
from hf_structured.spaces.decoder.space import DecoderSpace
from hf_structured.tasks.generation.seq2seq.encoded import EncodedBatch
from tests import decoders, tiny

EOS = 1
LABELS = ("O", "B-X", "I-X")


@dataclass
class World:
    space: object
    gold: torch.Tensor
    tables: list  # for each row, {output as a tuple: its differentiable score}
    parameters: list
    everything: object  # a search that reaches every output
    stock_logits: object = None  # (history, embed) -> a decoder's logits `[batch, length, size]`, by the stock class

    @property
    def golds(self):
        return [plain(row) for row in self.gold]

    def expect(self, formula):
        """`formula(table, gold)` for each row."""
        return torch.stack([formula(table, gold) for table, gold in zip(self.tables, self.golds, strict=True)])

    def gradient(self, losses):
        weights = torch.arange(1, len(losses) + 1)  # unequal, so that a mix-up of rows shows
        grads = torch.autograd.grad((losses * weights).sum(), self.parameters, retain_graph=True, allow_unused=True)
        pairs = zip(grads, self.parameters, strict=True)
        return torch.cat([(torch.zeros_like(p) if g is None else g).flatten() for g, p in pairs])

    def assert_equal(self, losses, expected, tolerance=1e-5):
        torch.testing.assert_close(losses, expected, atol=tolerance, rtol=tolerance)
        assert self.gradient(expected).abs().max() > 1e-3
        torch.testing.assert_close(self.gradient(losses), self.gradient(expected), atol=tolerance, rtol=tolerance)


def plain(row):
    return tuple(item for item in row.tolist() if item != -100)


def seeded(seed=0, **kwargs):
    return Context(generator=torch.Generator().manual_seed(seed), **kwargs)


def chain_world(seed=0):
    """IOB2 constraints on a full row, a holed one and a left-padded one."""
    torch.manual_seed(seed)
    parameters = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 4, 3), (3, 3), 3, 3)]
    emissions, transitions, start, end = parameters
    no_move, no_start = torch.zeros(3, 3, dtype=torch.bool), torch.tensor([False, False, True])
    no_move[0, 2] = True
    gold = torch.tensor([[1, 2, 0, 1], [0, -100, 1, 2], [-100, -100, 1, 0]])
    chain = hs.LinearChain(
        emissions, transitions.masked_fill(no_move, -torch.inf), start.masked_fill(no_start, -torch.inf), end, gold >= 0
    )
    chain.context = seeded(seed, labels=LABELS, scheme="IOB2")
    tables = []
    for row in range(3):
        kept = emissions[row][gold[row] >= 0]
        paths = [p for p in itertools.product(range(3), repeat=len(kept)) if (0, 2) not in itertools.pairwise((0, *p))]
        tables.append(
            {
                path: start[path[0]]
                + end[path[-1]]
                + sum(kept[t, tag] for t, tag in enumerate(path))
                + sum(transitions[move] for move in itertools.pairwise(path))
                for path in paths
            }
        )
    return World(chain, gold, tables, parameters, hs.Exact())


def decoder_world(normalization="local", seed=0, size=4, limit=3):
    """A BART over four tokens whose outputs end with EOS or after three."""
    model = tiny.seq2seq("bart", seed, vocab_size=size, normalization=normalization).double()
    inputs = {"input_ids": torch.tensor([[2, 3, 1], [3, 1, 0]]), "attention_mask": torch.tensor([[1, 1, 1], [1, 1, 0]])}
    gold = torch.tensor([[3, 2, EOS], [2, EOS, -100]])
    outputs = [
        output
        for length in range(1, limit + 1)
        for output in itertools.product(range(size), repeat=length)
        if EOS not in output[:-1] and (output[-1] == EOS or length == limit)
    ]
    histories = torch.tensor([[0, *output, *[0] * limit][:limit] for output in outputs])
    tables = []
    for row in range(2):
        source = {key: value[row].expand(len(outputs), -1) for key, value in inputs.items()}
        logits = transformers.BartForConditionalGeneration.forward(model, **source, decoder_input_ids=histories).logits
        steps = logits.log_softmax(-1) if normalization == "local" else logits
        tables.append({output: steps[i, range(len(output)), output].sum() for i, output in enumerate(outputs)})
    space = DecoderSpace(EncodedBatch(model, inputs), model.traits, torch.tensor([limit, limit]), seeded(seed))

    def stock_logits(history, embed=lambda embeddings: embeddings):
        embeddings = embed(model.get_decoder().embed_tokens(torch.nn.functional.pad(history.clamp(min=0), (1, -1))))
        return model.stock_class.forward(model, **inputs, decoder_inputs_embeds=embeddings).logits

    return World(space, gold, tables, list(model.parameters()), hs.Beam(len(outputs) + 3), stock_logits)


def causal_world(kind="llama", normalization="local", seed=0, size=4, limit=3):
    """The same outputs after two prompts, which come padded on the left with the end token."""
    model = tiny.causal(kind, seed, vocab_size=size, bos_token_id=0, normalization=normalization).double()
    for module in model.modules():  # the stock norm computes in float32, whatever the model's type
        if type(module).__name__.endswith("RMSNorm"):
            module.forward = partial(torch.rms_norm, normalized_shape=[32], weight=module.weight, eps=1e-6)
    prompts, outputs = [[2, 3, 0, 2], [3, 2]], decoders.all_outputs(size, limit)
    tables = [dict(zip(outputs, decoders.scores(model, prompt, outputs), strict=True)) for prompt in prompts]
    padded = {"input_ids": [[2, 3, 0, 2], [EOS, EOS, 3, 2]], "attention_mask": [[1, 1, 1, 1], [0, 0, 1, 1]]}
    batch, _ = model.read_batch({key: torch.tensor(value) for key, value in padded.items()}, None)
    space = DecoderSpace(batch, model.traits, torch.tensor([limit, limit]), seeded(seed))

    def stock_logits(history, embed=lambda embeddings: embeddings):
        rows, table = [], model.get_input_embeddings()
        for prompt, own in zip(prompts, history.clamp(min=0), strict=True):
            last = embed(table(torch.cat([torch.tensor(prompt[-1:]), own[:-1]])))
            embeddings = torch.cat([table(torch.tensor(prompt[:-1])), last])
            rows.append(model.stock_class.forward(model, inputs_embeds=embeddings[None]).logits[0, len(prompt) - 1 :])
        return torch.stack(rows)

    gold = torch.tensor([[3, 2, EOS], [2, EOS, -100]])
    return World(space, gold, tables, list(model.parameters()), hs.Beam(len(outputs) + 3), stock_logits)


WORLDS = {"chain": chain_world, "local": decoder_world, "global": lambda seed=0: decoder_world("global", seed=seed)}
WORLDS |= {kind: partial(causal_world, kind) for kind in ("llama", "gpt2")}
WORLDS["qwen2"] = partial(causal_world, "qwen2", "global")
LOCAL_DECODERS = ["local", "gpt2"]


def hamming(output, gold):
    return sum(a != b for a, b in itertools.zip_longest(output, gold))


def levenshtein(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(levenshtein(a[1:], b) + 1, levenshtein(a, b[1:]) + 1, levenshtein(a[1:], b[1:]) + (a[0] != b[0]))


def log_sum(values):
    return torch.stack(list(values)).logsumexp(0)


def assert_frequencies(outputs, weights):
    """Draws `[n, length]` follow `weights`, an unnormalised {output: weight}, within 4.5 standard errors."""
    draws, total = [plain(row) for row in outputs], sum(weights.values())
    assert set(draws) <= {output for output, weight in weights.items() if weight > 0}
    for output, weight in weights.items():
        p = weight / total
        assert abs(draws.count(output) - len(draws) * p) <= 4.5 * (len(draws) * p * (1 - p)) ** 0.5 + 2, output
