"""The autoregressive head for encoder-decoders."""

from typing import Any, ClassVar

from torch import Tensor

from ....models.head import Batch, Head, Options
from ....spaces.outputs import trim
from ..head import StepwiseHead
from .encoded import EncodedBatch


class EncoderDecoderHead(Head):
    task = "seq2seq"
    stock_auto = "AutoModelForSeq2SeqLM"
    our_auto = "hf_structured.AutoStructuredModelForSeq2SeqLM"
    has_labels = False
    _keys_to_ignore_on_save: set[str]
    defaults: ClassVar[Options] = {
        "source_prefix": "",
        "max_source_length": None,
        "max_positions": None,
        "src_lang": "",
        "tgt_lang": "",
        "add_characters": True,
    }

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        # Marian leaves out its position tables as constants, but they load as trainable, and so change.
        unsaved, self._keys_to_ignore_on_save = self._keys_to_ignore_on_save, set()
        try:
            super().save_pretrained(*args, **kwargs)
        finally:
            self._keys_to_ignore_on_save = unsaved


class Seq2SeqHead(StepwiseHead, EncoderDecoderHead):
    head_name = "autoregressive"
    defaults: ClassVar[Options] = {
        "decoder": "autoregressive",
        "normalization": "local",
        "longest_target": None,
        **EncoderDecoderHead.defaults,
    }

    def read_batch(self, inputs: Batch, labels: Tensor | None) -> tuple[EncodedBatch, Tensor | None]:
        return EncodedBatch(self, inputs), None if labels is None else trim(labels)
