"""The span chart's speed: `python -m benchmarks.chart [peer] [length] [step] [--threads N]`.

peer: beside torch-struct's TreeCRF. length: with a width limit. step: BERT-base beside a softmax for each span.
"""

import argparse
import warnings
from functools import partial

import torch
import torch_struct
import transformers

import hf_structured as hs
from benchmarks.timing import hardware, markdown_table, median_seconds, megabytes, milliseconds, peak_bytes

BATCH, LABELS = 32, 30


def gradient(loss, *scores):
    return lambda: torch.autograd.grad(loss().sum(), scores)


def beside_torch_struct(words):
    """TreeCRF sums over binary trees, and the chart over all trees: the same size of input, but not the same sum."""
    scores = torch.randn(BATCH, words, words, LABELS, requires_grad=True)
    ours, theirs = partial(hs.SpanChart, scores, rooted=True), partial(torch_struct.TreeCRF, scores)
    gold, parts = ours().argmax(), theirs().argmax.detach()
    pairs = {
        "likelihood and gradient": (lambda: ours().likelihood(gold), lambda: -theirs().log_prob(parts)),
        "log partition and gradient": (lambda: ours().log_partition(), lambda: theirs().partition),
    }
    pairs = {name: [gradient(loss, scores) for loss in losses] for name, losses in pairs.items()}
    for name, pair in (pairs | {"best tree": [lambda: ours().argmax(), lambda: theirs().argmax]}).items():
        for function in pair:
            function()
        fast, slow = median_seconds(dict(enumerate(pair)), budget=0.8, rounds=8).values()
        yield [name, words, milliseconds(fast), milliseconds(slow), f"{slow / fast:.1f}×"]


def with_width_limit(words, width=16):
    scores, rules = torch.randn(1, words, width, LABELS, requires_grad=True), torch.randn(LABELS, LABELS)
    chart = partial(hs.SpanChart, scores, rules.requires_grad_())
    gold = chart().argmax()
    functions = {
        "likelihood": gradient(lambda: chart().likelihood(gold), scores, rules),
        "best": lambda: chart().argmax(),
    }
    functions["likelihood"]()
    peaks, seconds = [peak_bytes(function) for function in functions.values()], median_seconds(functions)
    return [f"{words:,}", *map(milliseconds, seconds.values()), *map(megabytes, peaks)]


def step_times(words, batch):
    """Forward, backward and fused AdamW on a BERT-base with random weights, and 4 tokens for 3 words."""
    labels = ["O", *map(str, range(1, LABELS))]
    model = hs.AutoStructuredModelForSpanClassification.from_config(transformers.BertConfig(), id2label=labels).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=True)
    word_mask = (torch.arange(4 * words // 3 + 1) % 4 > 0).expand(batch, -1)
    inputs = {"input_ids": torch.randint(1000, 30000, word_mask.shape), "word_mask": word_mask}
    gold = hs.SpanChart(torch.randn(batch, words, words, LABELS)).argmax()

    def softmax():
        return torch.nn.functional.cross_entropy(model(**inputs).logits[gold >= 0], gold[gold >= 0])

    def step(loss):
        loss().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    losses = [softmax, lambda: model(**inputs, labels=gold).loss]
    losses.append(lambda: model(**inputs, labels=gold, objective=hs.Hinge()).loss)
    step(losses[1])
    seconds = [*median_seconds({at: partial(step, loss) for at, loss in enumerate(losses)}, rounds=2).values()]
    return [
        f"{batch} × {words}",
        milliseconds(seconds[0]),
        *(f"{milliseconds(s)} ({s / seconds[0]:.2f}×)" for s in seconds[1:]),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peer", "length", "step"])
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", message=".*arg_constraints.*")  # torch-struct predates that check
    print(hardware("numba", "torch-struct"), end="\n\n")
    if "peer" in arguments.parts:
        rows = [*beside_torch_struct(20), *beside_torch_struct(50)]
        print(markdown_table(["", "words", "SpanChart", "TreeCRF", "ratio"], rows), end="\n\n")
    if "length" in arguments.parts:
        header = ["words", "likelihood and gradient", "best output", "likelihood, peak", "best output, peak"]
        print(markdown_table(header, map(with_width_limit, (1000, 10_000))), end="\n\n")
    if "step" in arguments.parts:
        rows = [step_times(words=30, batch=8)]
        print(markdown_table(["rows × words", "softmax for each span", "likelihood", "hinge"], rows))


if __name__ == "__main__":
    main()
