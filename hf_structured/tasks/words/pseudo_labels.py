"""Pseudo-label the entity types that the data is not annotated for, where the model is confident.

Partial labels alone allow any answer there, so nothing would stop those types from drifting as the encoder learns.
"""

import torch
from transformers import PreTrainedTokenizerBase

from ...formats.corpus import Row
from ...models.by_length import batches_by_length
from ...spaces.outputs import PAD
from .. import collator_for
from ..inference.predictor import DEFAULT_BATCH_SIZE
from .collator import Guess, WordCollator
from .head import WordHead, WordSpace

SURE = 0.9  # how probable the model must find its own label, given the annotation


@torch.no_grad()
def pseudo_label_open_types(
    model: WordHead[WordSpace], tokenizer: PreTrainedTokenizerBase, rows: list[Row]
) -> list[Row]:
    """The rows with the model's best output that agrees with their annotation. What it is not sure of stays open."""
    collator = collator_for(model, tokenizer)
    assert isinstance(collator, WordCollator)
    collator.survey(rows)  # it names the gold that the model cannot hold, which the rows will then lack
    rows = list(collator.in_context(rows))
    for some in batches_by_length([len(row["tokens"]) for row in rows], DEFAULT_BATCH_SIZE):
        batch = collator([rows[index] for index in some])
        batch = {key: value.to(model.device) for key, value in batch.items() if torch.is_tensor(value)}
        labels = batch.pop("labels")
        allowed = batch.pop(model.allowed_input, None)
        if allowed is None:
            continue
        logits = model(**batch, return_dict=True).logits.float()
        space = model.space(logits, batch["word_mask"].bool())
        allowed = model.agreeing(space, labels, allowed)
        given = space.restricted(allowed)
        best = given.argmax()
        is_sure = given.marginals().gather(-1, best.clamp(min=0)[..., None])[..., 0] >= SURE
        guesses = map(Guess, best.cpu(), is_sure.cpu(), allowed.cpu(), logits.cpu())
        for index, guess in zip(some, guesses, strict=True):
            if rows[index]["tokens"] and (guess.best == PAD).all():
                raise ValueError(f"Row {index}: no tree or tagging of the model's labels holds the annotated spans")
            rows[index] = collator.pseudo_labelled(rows[index], guess)
    return rows
