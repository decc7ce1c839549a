"""Text in, text out."""

import warnings
from collections.abc import Sequence
from typing import Any

from ...formats.corpus import composed
from ...formats.texts import checked_text
from ...messages import check_count
from ...spaces.outputs import to_lists
from ..pipeline import BatchedPipeline, Encoded
from .encoded import NO_LIMIT, position_limit

MAX_SOURCE_TOKENS = 4096  # for a model that states no limit; its attention still grows with the square
_KEYS = {"translation": "translation_text", "summarization": "summary_text"}


class Seq2SeqPipeline(BatchedPipeline):
    """The model's `decode`, after its `source_prefix`. It takes the head's decoding options, such as `num_beams`.

    The result is a list with a dict for each text, even for a single one. The key is `generated_text`, or
    `translation_text` or `summary_text` under those tasks' names, as in the pipelines that Transformers used to have.
    """

    @property
    def decoding_options(self) -> tuple[str, ...]:
        return self.model.decoding_options

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        for name in ("num_beams", "max_new_tokens"):
            if options.get(name) is not None:
                check_count(name, options[name])
        return super()._sanitize_parameters(**options)

    def run_single(self, *arguments: Any) -> list[dict[str, str]]:
        return [super().run_single(*arguments)]

    def preprocess(self, text: Any) -> Encoded:
        if not checked_text(text).strip():
            return Encoded(text, None)
        row = Encoded(text, self.collator.features({"source": composed(text.strip())}))
        cut = self.model.options["max_source_length"]
        if cut and len(row) >= cut:
            warnings.warn(f"Sources that reach max_source_length ({cut} tokens) are cut there.", stacklevel=1)
        if not cut and position_limit(self.model.config) == NO_LIMIT and len(row) > MAX_SOURCE_TOKENS:
            raise ValueError(
                f"The source has {len(row):,} tokens, and the limit is {MAX_SOURCE_TOKENS:,}. "
                "Split it, or set max_source_length to the most that should be read."
            )
        return row

    def _forward(self, rows: Sequence[Encoded], **decoding: Any) -> list[str]:
        outputs = to_lists(self.model.decode(**self._batch(rows), **decoding))
        return [self.tokenizer.decode(ids, skip_special_tokens=True) for ids in outputs]

    def postprocess(self, output: tuple[str, str | None]) -> dict[str, str]:
        return {_KEYS.get(self.task, "generated_text"): output[1] or ""}
