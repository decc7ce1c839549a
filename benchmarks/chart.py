"""The span chart's speed: `python -m benchmarks.chart [peer] [length] [step] [operations] [--threads N]`.

peer: beside torch-struct's TreeCRF. length: with a width limit. step: BERT-base beside a softmax for each span.
operations: what the torch path, which a GPU runs, asks of its device.
"""

import argparse
import os
import warnings
from collections import Counter
from functools import partial
from unittest import mock

import torch
import transformers
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import hf_structured as hs
from benchmarks.timing import hardware, markdown_table, median_seconds, megabytes, milliseconds, peak_bytes

BATCH, LABELS = 32, 30


def gradient(loss, *scores):
    return lambda: torch.autograd.grad(loss().sum(), scores)


def beside_torch_struct(words):
    """TreeCRF sums over binary trees, and the chart over all trees: the same size of input, but not the same sum."""
    import torch_struct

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


def torch_path():
    return mock.patch.dict(os.environ, HF_STRUCTURED_REFERENCE_KERNELS="1")


class Operations(TorchDispatchMode):
    """Counts torch's operations, those of them that only make a view, and those that read a value on the host."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        masked = name.startswith("index") and isinstance(args[1], list)
        masked = masked and any(index is not None and index.dtype == torch.bool for index in args[1])
        self.counts["views" if operator.is_view else "operations"] += 1
        self.counts["waits"] += masked or name in ("_local_scalar_dense", "nonzero", "masked_select")
        return operator(*args, **(kwargs or {}))


class CopiesToHost(TorchFunctionMode):
    """These wait too, though on the CPU they are no operations."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function in (torch.Tensor.cpu, torch.Tensor.tolist) or (kwargs or {}).get("force", False)
        return function(*args, **(kwargs or {}))


def count_operations(function):
    """Of one call on the torch path."""
    with torch_path(), CopiesToHost() as copies, Operations() as mode:
        function()
    return mode.counts + Counter(waits=copies.count)


def training_steps(batch, words, width, labels=LABELS, device="cpu"):
    """A loss with its gradient, from the scores and the rules on, for each of two objectives."""
    shapes = (batch, words, width, labels), (labels, labels)
    learned = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    chart = partial(hs.SpanChart, *learned, torch.ones(batch, words, dtype=torch.bool, device=device))
    gold = chart().sample(1)[:, 0]
    losses = {"likelihood": lambda: chart().likelihood(gold), "hinge": lambda: hs.Hinge()(chart(), gold)}
    return {name: gradient(loss, *learned) for name, loss in losses.items()}


def operations(words, width):
    """The counts depend on neither the rows nor the labels."""
    for name, step in training_steps(2, words, width, labels=4).items():
        counts = count_operations(step)
        yield [name, words, width, *(f"{counts[kind]:,}" for kind in ("operations", "views", "waits"))]


def torch_path_peak(words):
    step = training_steps(4, words, words)["likelihood"]
    with torch_path():
        step()
        return [f"4 × {words}", megabytes(peak_bytes(step))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peer", "length", "step", "operations"])
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", message=".*arg_constraints.*")  # torch-struct predates that check
    print(hardware("numba", *["torch-struct"] * ("peer" in arguments.parts)), end="\n\n")
    if "peer" in arguments.parts:
        rows = [*beside_torch_struct(20), *beside_torch_struct(50)]
        print(markdown_table(["", "words", "SpanChart", "TreeCRF", "ratio"], rows), end="\n\n")
    if "length" in arguments.parts:
        header = ["words", "likelihood and gradient", "best output", "likelihood, peak", "best output, peak"]
        print(markdown_table(header, map(with_width_limit, (1000, 10_000))), end="\n\n")
    if "step" in arguments.parts:
        rows = [step_times(words=30, batch=8)]
        print(markdown_table(["rows × words", "softmax for each span", "likelihood", "hinge"], rows), end="\n\n")
    if "operations" in arguments.parts:
        rows = [*operations(50, 50), *operations(100, 100), *operations(100, 16)]
        print(markdown_table(["", "words", "width", "operations", "views", "waits"], rows), end="\n\n")
        print(markdown_table(["rows × words", "likelihood, peak"], map(torch_path_peak, (50, 100, 200))))


if __name__ == "__main__":
    main()
