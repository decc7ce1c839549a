"""The learned parts that a span model adds to its backbone."""

from math import log

import torch
from torch import Tensor, nn

from ...spaces.chart.reference import fits

MAX_SIZE = 256
WIDTHS = 32  # wider spans share the last width's vector
CELLS_AT_ONCE = 1 << 15


class Rules(nn.Module):
    """A score for each label under each parent. They begin at zero."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.rules = nn.Parameter(torch.zeros(labels, labels, dtype=torch.float32))

    def forward(self, penalties: Tensor) -> Tensor:
        return self.rules + penalties


class SpanScorer(nn.Module):
    """s(i, j, l) = labelₗ · relu(A [hᵢ₋₁; hᵢ] + B [hⱼ; hⱼ₊₁] + widthⱼ₋ᵢ) + the mean of the words' logits for l.

    Each score is given less that of label 0, and starts low, since most spans have no label. The weights
    learn at the CRF's high rate, so each product is divided by the root of its size.
    """

    def __init__(self, hidden_size: int, labels: int) -> None:
        super().__init__()
        size = min(hidden_size, MAX_SIZE)
        size += labels in (size, 2 * size)  # weights are matched to labels by their shapes
        self.edges = nn.Linear(2 * hidden_size, 2 * size)  # of the gap between two words: as a start, as an end
        self.widths = nn.Embedding(WIDTHS, size)
        self.label_vectors = nn.Parameter(torch.zeros(labels, size))

    def forward(self, features: Tensor, lengths: Tensor, width: int) -> Tensor:
        """`[batch, words, width, labels]`, in at least float32, from each word's logits and state, 0 at padding."""
        batch, words, _ = features.shape
        labels = len(self.label_vectors)
        logits, states = features[..., :labels], features[..., labels:]
        states = nn.functional.pad(states, (0, 0, 1, 1))
        gaps = self.edges(torch.cat([states[:, :-1], states[:, 1:]], 2) * self.edges.in_features**-0.5).flatten(0, 1)
        opens, closes = (side.contiguous() for side in gaps.chunk(2, 1))
        vectors = (self.label_vectors - self.label_vectors[:1]) * self.label_vectors.shape[1] ** -0.5
        widths = self.widths.weight.to(gaps.dtype)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        # Less their mean, a long text's running sums stay small enough for float32.
        logits = logits - logits[..., :1] - (log(labels) + 2) * (torch.arange(labels, device=logits.device) > 0)
        means = logits.detach().mean(1)
        sums = nn.functional.pad((logits - means[:, None]).cumsum(1), (0, 0, 1, 0)).flatten(0, 1)

        def scored(cells: Tensor) -> Tensor:
            rows, starts, extras = cells.unbind(1)
            first = rows * (words + 1) + starts
            last = first + extras + 1
            hidden = opens.index_select(0, first).add_(closes.index_select(0, last))
            hidden = hidden.add_(widths.index_select(0, extras.clamp(max=WIDTHS - 1))).relu_()
            inside = (sums.index_select(0, last) - sums.index_select(0, first)) / (extras[:, None] + 1)
            return inside.add_(means.index_select(0, rows)).add_(nn.functional.linear(hidden, vectors))

        cells = fits(lengths, words, width).nonzero()
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        values = scored(cells) if is_traced else torch.cat([*map(scored, cells.split(CELLS_AT_ONCE))])
        return values.new_zeros(batch, words, width, labels).index_put_(cells.unbind(1), values)
