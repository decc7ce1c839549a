"""The linear chain beside pytorch-crf and torch-struct: `python -m benchmarks.chain [--threads N]`.

Every library gets the same random scores and full-length rows, and must give the same answers before it is timed.
A peer that is not installed is left out.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor

import hf_structured as hs
from benchmarks.timing import hardware, markdown_table, median_seconds, megabytes, milliseconds, peak_bytes

Shape = tuple[int, int, int]
SHAPES = [(32, 128, 9), (32, 128, 45), (16, 512, 17), (16, 128, 256), (1, 32, 9)]
TEN_TIMES = [(32, 1280, 9), (320, 128, 9)]  # the first shape's length, then its batch
OURS, MODULES = "hf_structured", {"pytorch-crf": "torchcrf", "torch-struct": "torch_struct"}
PEERS = [name for name, module in MODULES.items() if find_spec(module)]
TORCH_STRUCT_LIMIT = 2e9  # bytes in its batch × length × tags³ intermediate


def _struct_chain(edges: Tensor):
    return import_module("torch_struct").LinearChainCRF(edges)


class Problem:
    """One random batch, and each library's way to its loss and its best paths."""

    def __init__(self, shape: Shape, device: str = "cpu") -> None:
        torch.manual_seed(0)
        self.shape = batch, length, tags = shape
        self.emissions = torch.randn(shape, device=device, requires_grad=True)
        self.tags = torch.randint(tags, (batch, length), device=device)
        self.mask = torch.ones(batch, length, dtype=torch.bool, device=device)
        moves = [torch.nn.Parameter(torch.randn(size, device=device)) for size in ((tags, tags), tags, tags)]
        self.scores = self.emissions, *moves
        if "pytorch-crf" in PEERS:
            self.crf = import_module("torchcrf").CRF(tags, batch_first=True)
            self.crf.transitions, self.crf.start_transitions, self.crf.end_transitions = moves

    def _our_loss(self) -> Tensor:
        return hs.LinearChain(*self.scores, self.mask).likelihood(self.tags).sum()

    def _edges(self) -> Tensor:
        """torch-struct's input: [batch, length − 1, next tag, previous tag]."""
        emissions, transitions, start, end = self.scores
        edges = emissions[:, 1:, :, None] + transitions.T
        edges[:, 0] += (emissions[:, 0] + start)[:, None, :]
        edges[:, -1] += end[:, None]
        return edges

    def _torch_struct_loss(self) -> Tensor:
        edges = self._edges()
        gold = edges.flatten(2).gather(2, (self.tags[:, 1:] * self.shape[2] + self.tags[:, :-1])[:, :, None])
        return _struct_chain(edges).partition.sum() - gold.sum()

    def _torch_struct_paths(self) -> Tensor:
        chosen = _struct_chain(self._edges().detach()).argmax.flatten(2).argmax(2)
        return torch.cat([chosen[:, :1] % self.shape[2], chosen // self.shape[2]], 1)

    def _that_fit(self, functions: list[Callable]) -> dict[str, Callable]:
        batch, length, tags = self.shape
        fits = 4 * batch * length * tags**3 <= TORCH_STRUCT_LIMIT
        named = dict(zip([OURS, *MODULES], functions, strict=True))
        return {name: named[name] for name in (OURS, *PEERS) if fits or name != "torch-struct"}

    def likelihoods(self) -> dict[str, Callable]:
        def with_gradient(loss: Callable[[], Tensor]) -> Callable:
            def step() -> tuple:
                value = loss()
                value.backward()
                gradients = [table.grad for table in self.scores]
                for table in self.scores:
                    table.grad = None
                return value.detach(), gradients

            return step

        losses = [self._our_loss, lambda: -self.crf(self.emissions, self.tags, self.mask), self._torch_struct_loss]
        return self._that_fit([with_gradient(loss) for loss in losses])

    def decoders(self) -> dict[str, Callable]:
        ours = torch.no_grad()(lambda: hs.LinearChain(*self.scores, self.mask).argmax())
        pytorch_crf = torch.no_grad()(lambda: self.crf.decode(self.emissions, self.mask))
        return self._that_fit([ours, pytorch_crf, self._torch_struct_paths])

    def check_likelihood(self, ours: tuple, theirs: tuple) -> None:
        # The peers do not rescale, so their float32 gradients drift by about 1e-3 over a thousand positions.
        torch.testing.assert_close(ours[0], theirs[0], rtol=1e-4, atol=0)
        for our_gradient, their_gradient in zip(ours[1], theirs[1], strict=True):
            torch.testing.assert_close(
                our_gradient, their_gradient, rtol=0, atol=5e-3 * our_gradient.abs().max().item()
            )

    def check_paths(self, ours: Tensor, theirs: Tensor | list) -> None:
        """Rounding may decide a near tie either way, so paths are compared by their scores in float64."""
        exact = hs.LinearChain(*(table.detach().double() for table in self.scores))
        theirs = torch.as_tensor(theirs, device=ours.device)
        torch.testing.assert_close(exact.score(ours), exact.score(theirs), rtol=1e-6, atol=0)


def _measure(functions: dict[str, Callable], check: Callable, device: str, budget: float) -> list[str]:
    ours, peaks, answers = functions[OURS](), {}, []
    for name, function in functions.items():
        # A peer's call can take many seconds, so one serves to check it, to warm it up and to weigh it.
        peaks[name] = peak_bytes(lambda function=function: answers.append(function()), device)
        check(ours, answers.pop())
    seconds = median_seconds(functions, budget=budget, limit=1.5)
    times = [milliseconds(seconds[OURS])]
    for peer in PEERS:
        speed_up = f" ({seconds[peer] / seconds[OURS]:,.0f}×)" if peer in seconds else ""
        times.append(milliseconds(seconds.get(peer)) + speed_up)
    return [*times, *(megabytes(peaks.get(name)) for name in (OURS, *PEERS))]


def report(shapes: Iterable[Shape], device: str, budget: float = 0.3) -> None:
    warnings.filterwarnings("ignore", message=".*arg_constraints.*")  # torch-struct predates that check
    small = Problem((2, 4, 3), device)
    for function in *small.likelihoods().values(), *small.decoders().values():
        function()  # so that no library's loading counts as its memory
    problems = [Problem(shape, device) for shape in shapes]
    names = [OURS, *PEERS]
    header = ["batch×length×tags", *names, *(f"{name}, peak" for name in names)]
    for title, functions, check in (
        ("Likelihood with its gradient", Problem.likelihoods, Problem.check_likelihood),
        ("Viterbi", Problem.decoders, Problem.check_paths),
    ):
        rows = [
            ["×".join(map(str, problem.shape)), *_measure(functions(problem), partial(check, problem), device, budget)]
            for problem in problems
        ]
        print(f"\n### {title}\n\n{markdown_table(header, rows)}", flush=True)
    print("\nMedian times, and in brackets as a multiple of ours. A call of over 1.5 s is timed once.")
    print(f"torch-struct is left out where one of its tensors would pass {TORCH_STRUCT_LIMIT / 1e9:.0f} GB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for every library alike")
    torch.set_num_threads(parser.parse_args().threads)
    print(hardware("numba", *PEERS))
    report(SHAPES + TEN_TIMES, "cpu")


if __name__ == "__main__":
    main()
