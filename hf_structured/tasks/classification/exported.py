"""The classification pipeline on an export."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...formats.texts import checked_text
from ...messages import check_count
from ...models.window_plan import padded
from ..batching import Encoded
from ..exported import ExportedPipeline


class ExportedClassifier(ExportedPipeline):
    """Answers as the stock pipeline does: a `label` and its `score`; with `top_k`, so many of them, or all for None.

    A text is always cut at the model's window, or at a lower `max_length`.
    """

    reading_options, writing_options = ("truncation", "max_length"), ("top_k",)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        for name in ("top_k", "max_length"):
            if options.get(name) is not None:
                check_count(name, options[name])
        return super()._sanitize_parameters(**options)

    def __call__(self, inputs: Any, **options: Any) -> Any:
        result = super().__call__(inputs, **options)
        return [result] if isinstance(inputs, str) and "top_k" not in options else result

    def preprocess(self, text: Any, truncation: bool = True, max_length: int | None = None) -> Encoded:
        limit = min(max_length or self.model.window, self.model.window)
        ids = self.tokenizer(checked_text(text), max_length=limit)["input_ids"]
        return Encoded(text, {"input_ids": ids or [self.pad_id]})

    def _forward(self, rows: Sequence[Encoded]) -> list[np.ndarray]:
        ids, mask = padded([(row.features or {})["input_ids"] for row in rows], self.pad_id)
        logits = self.token_scores(ids, mask)
        return list(np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True)))

    def postprocess(self, output: tuple[str, np.ndarray], **options: Any) -> Any:
        order = np.argsort(-output[1], kind="stable")[: options.get("top_k", 1)]
        ranked = [{"label": self.model.labels[index], "score": float(output[1][index])} for index in order]
        return ranked if options else ranked[0]
