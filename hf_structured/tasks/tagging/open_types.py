"""Hold a tagger to what it knows of the types that its new data leaves open.

Partial labels alone allow any answer there, so nothing would stop those types from drifting as the encoder learns.
"""

from typing import Any

import torch

from ...formats.schemes import EITHER
from ..inference.predictor import DEFAULT_BATCH_SIZE, Record
from ..words.open_types import ANNOTATED, SURE
from .collator import TEACHER_LOGITS, TaggingCollator
from .gold import with_gold


@torch.no_grad()
def pseudo_label_open_types(model: Any, tokenizer: Any, rows: list[Record]) -> list[Record]:
    """The rows as partial labels: an open word keeps the model's tag if, given the annotation, it is sure of it.

    Each also holds the model's scores at those words, which keep its doubts as they are.
    """
    collator, held = TaggingCollator(model, tokenizer), list(rows)
    rows = collator.in_context(rows)
    order = sorted(range(len(rows)), key=lambda index: len(rows[index]["tokens"]))
    for first in range(0, len(order), DEFAULT_BATCH_SIZE):
        some = order[first : first + DEFAULT_BATCH_SIZE]
        batch = {k: v.to(model.device) for k, v in collator([rows[i] for i in some]).items() if torch.is_tensor(v)}
        labels, word_mask, allowed = batch.pop("labels"), batch.pop("word_mask").bool(), batch.pop("allowed_tags", None)
        if allowed is None:
            continue
        chain, _ = with_gold(model.chain(model(**batch, return_dict=True).logits, word_mask), labels, allowed)
        possible = chain.allowed  # type: ignore[attr-defined]
        given = chain.restricted(possible)
        best = torch.nn.functional.one_hot(given.argmax().clamp(min=0), possible.shape[-1]).bool()
        is_sure = (given.marginals() * best).sum(-1, keepdim=True) >= SURE
        scores = chain.emissions.where(possible & (possible.sum(-1, keepdim=True) > 1), torch.nan)
        parts = (part.cpu() for part in (best.where(is_sure, possible), scores, word_mask))
        for index, choices, kept, is_word in zip(some, *parts, strict=True):
            tags = [
                EITHER.join(label for label, may in zip(collator.tags.labels, word, strict=True) if may)
                for word in choices[is_word].tolist()
            ]
            held[index] = {key: value for key, value in rows[index].items() if key != ANNOTATED}
            held[index] |= {"tags": tags, TEACHER_LOGITS: kept[is_word].numpy()}
    return held
