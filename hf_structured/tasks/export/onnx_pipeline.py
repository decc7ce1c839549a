"""A pipeline on an export. It needs neither torch nor Transformers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...formats.io.staging import replacing_files
from ..inference.batching import Batching, Encoded

if TYPE_CHECKING:
    from ...serving.folder import ExportedModel
    from ...serving.tokenizer import ExportedTokenizer


class ExportedPipeline(Batching):
    """A subclass writes `preprocess`, `_forward` and `postprocess`, as for `BatchedPipeline`."""

    most_padding = 0.2  # on a CPU, padding takes as long as text, and one more batch costs little
    _forward: Callable[..., Sequence[object]]

    def __init__(
        self,
        model: ExportedModel,
        tokenizer: ExportedTokenizer,
        task: str,
        batch_size: int | None = None,
        **options: object,
    ) -> None:
        self.model, self.tokenizer, self.task, self._batch_size = model, tokenizer, task, batch_size
        self.pad_id = tokenizer.pad_token_id
        self._preprocess_params, self._forward_params, self._postprocess_params = self._sanitize_parameters(**options)

    def forward(self, rows: Sequence[Encoded], **decoding: object) -> Sequence[object]:
        return self._forward(rows, **decoding)

    def recorded(self, name: str) -> np.ndarray:
        """A table of scores from the config, where null forbids."""
        return np.nan_to_num(np.array(self.model.record[name], np.float32), nan=-np.inf)

    def save_pretrained(self, save_directory: str | Path) -> None:
        with replacing_files(Path(save_directory)) as draft:
            self.model.save_pretrained(draft)
            self.tokenizer.save_pretrained(draft)
