"""A tagger's part in `export`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...spaces.chain.kernels import reference
from ...spaces.outputs import PAD
from ..export.exporter import WORD_LINES, Exporter, listed, word_record
from . import graph
from .torch_pipeline import moves_of

_EXAMPLE = f"""{WORD_LINES}
tags, scores = session.run(["tags", "tag_scores"], inputs)
for word, at in zip(words, places):
    print(word, config["id2label"][str(tags[0, at])], f"{{scores[0, at]:.4f}}")"""

_NOTES = """\
The graph takes `input_ids`, `attention_mask` and `word_mask`, all int64 `[batch, length]`. `word_mask` is 1 at one
token of each word. Pad a batch with `pad_token_id`, and with 0 in both masks. A row longer than `window` is read in
overlapping windows. Both values are in `config.json`, under `export`.

It gives `tags`, the best legal tag sequence with -100 off the words, and `tag_scores`, the probability of each of those
tags, with 0 off the words. Both are `[batch, length]`."""


class TaggerExporter(Exporter):
    graph, example, notes = graph.GRAPH, _EXAMPLE, _NOTES

    def read(self, scores: np.ndarray, batch: dict[str, np.ndarray]) -> np.ndarray:
        return scores[batch["attention_mask"] > 0]

    def constants(self) -> dict[str, np.ndarray]:
        return graph.constants(moves_of(self.model), self.model.window)

    def record(self) -> dict[str, Any]:
        moves = moves_of(self.model)
        tables = {name: listed(getattr(moves, name)) for name in ("transitions", "start", "end")}
        return word_record(self.model, self.tokenizer) | tables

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
