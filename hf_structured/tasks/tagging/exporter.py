"""A tagger's part in `export`."""

import numpy as np
import torch
from torch import Tensor

from ...formats.corpus import Record
from ...spaces.chain.kernels import reference
from ...spaces.outputs import PAD
from ..export.exporter import WORD_LINES, listed
from ..words.exporter import INPUT_NOTES, WordExporter
from . import graph

_EXAMPLE = f"""{WORD_LINES}
tags, scores = session.run(["tags", "tag_scores"], inputs)
for word, at in zip(words, places):
    print(word, config["id2label"][str(tags[0, at])], f"{{scores[0, at]:.4f}}")"""

_NOTES = f"""{INPUT_NOTES}

It gives `tags`, the best legal tag sequence with -100 off the words, and `tag_scores`, the probability of each of those
tags, with 0 off the words. Both are `[batch, length]`."""


class TaggerExporter(WordExporter):
    graph, example, notes = graph.GRAPH, _EXAMPLE, _NOTES

    def constants(self) -> dict[str, np.ndarray]:
        return super().constants() | graph.constants(self.model.moves())

    def record(self) -> Record:
        moves = self.model.moves()
        tables = {name: listed(getattr(moves, name)) for name in ("transitions", "start", "end")}
        return super().record() | tables

    def agrees(self, batch: dict[str, Tensor], *outputs: np.ndarray) -> bool:
        """Where two paths all but tie, rounding may choose either. So the path is judged by its score."""
        tags, scores = map(torch.from_numpy, outputs)
        found = self.model.chain(self.model(**batch).logits, batch["word_mask"])
        chain = found.emissions, found.transitions, found.start, found.end, found.mask
        paths, best = reference.topk(*chain, 1)  # the plain torch programs, which need no compiling
        if not torch.equal(tags == PAD, paths[:, 0] == PAD):
            return False
        lost = (best - reference.path_scores(*chain, tags[:, None]))[best > -torch.inf]
        marginals = reference.marginals(*chain).gather(2, tags.clamp(min=0)[..., None])[..., 0]
        return bool((lost < 1e-2).all()) and torch.allclose(scores, marginals, atol=1e-2)
