"""The autoregressive head for encoder-decoders."""

from typing import Any, ClassVar

from torch import Tensor

from ...models.head import Head
from ...spaces.outputs import trim
from ..generators.head import StepwiseHead
from .encoded import EncodedBatch
from .presets import PRESETS


class EncoderDecoderHead(Head):
    task = "seq2seq"
    stock_auto = "AutoModelForSeq2SeqLM"
    our_auto = "hf_structured.AutoStructuredModelForSeq2SeqLM"
    has_labels = False
    slots_per_token: int | None = None  # where the output has to fit into slots


class Seq2SeqHead(StepwiseHead, EncoderDecoderHead):
    head_name = "autoregressive"
    presets = PRESETS
    defaults: ClassVar[dict[str, Any]] = {
        "decoder": "autoregressive",
        "normalization": "local",
        "source_prefix": "",
        "max_source_length": None,
    }

    def read_batch(self, inputs: dict[str, Any], labels: Tensor | None) -> tuple[EncodedBatch, Tensor | None]:
        return EncodedBatch(self, inputs), None if labels is None else trim(labels)
