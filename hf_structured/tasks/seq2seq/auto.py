"""The choice between the two decoders."""

from typing import Any

from ...models.auto import AutoHead
from ...models.head import Head
from .autoregressive import Seq2SeqHead
from .one_pass.head import OnePassHead


class AutoStructuredModelForSeq2SeqLM(AutoHead):
    """An encoder-decoder. Options: `decoder`, `source_prefix`, `max_source_length`, and those of the decoder.

    `decoder="autoregressive"`, the default, has `normalization`. `decoder="crf"` runs the decoder once, and has
    `slots_per_token`, `candidates`, `transition_rank` and `bidirectional`.
    """

    heads = (Seq2SeqHead, OnePassHead)

    @classmethod
    def _choose_head(cls, saved: dict[str, Any], given: dict[str, Any]) -> tuple[type[Head], dict[str, Any]]:
        heads = {head.defaults["decoder"]: head for head in cls.heads}
        before = saved.get("decoder", "autoregressive")
        decoder = given.get("decoder", before)
        if not isinstance(decoder, str) or decoder not in heads:
            raise ValueError(f"decoder must be 'autoregressive' or 'crf', not {decoder!r}")
        head = heads[decoder]
        if foreign := sorted(given.keys() - head.defaults.keys()):
            raise ValueError(f"decoder={decoder!r} has no option {', '.join(foreign)}. Drop it, or change the decoder.")
        if decoder != before:  # the checkpoint then serves as a stock one would
            saved = {key: value for key, value in saved.items() if key in head.defaults}
        return head, saved | given
