"""Reading a trainer's data ahead, so that a bad row is refused before the first step."""

from typing import Any

from transformers import DataCollatorForSeq2Seq, DataCollatorForTokenClassification
from transformers.trainer_utils import has_length

from ..spaces.context import Traits
from ..tasks import collator_for, task_of
from ..tasks.collator import Collator
from ..tasks.trained_rows import note_rows
from .batches import rows_of

_PADDERS = (DataCollatorForSeq2Seq, DataCollatorForTokenClassification)  # stock collators that only pad


def _reader(trainer: Any) -> Collator | None:
    """A collator that can check a row; None if the user's own reads them."""
    if type(trainer.data_collator) in _PADDERS:
        return collator_for(trainer.head, trainer.text_tokenizer)
    return trainer.data_collator if isinstance(trainer.data_collator, Collator) else None


def read_data(trainer: Any, has_own_collator: bool) -> Traits:
    """Fit the model's options and the collator to the data, and return the traits of the space that training sees."""
    head, tokenizer, rows = trainer.head, trainer.text_tokenizer, trainer.train_dataset
    if rows is not None:
        is_readable = has_length(rows) and (not has_own_collator or type(trainer.data_collator) in _PADDERS)
        task_of(head).record_conventions(head, tokenizer, rows_of(rows) if is_readable else ())
        if is_readable and task_of(head).marks_spans:
            note_rows(head, tokenizer, rows_of(rows))
    if not has_own_collator:
        trainer.data_collator = collator_for(head, tokenizer)
    if reader := _reader(trainer):
        reader.has_reward = trainer.reward is not None
    rows = trainer.train_dataset = trainer.in_context(rows)
    if has_length(rows) and reader and any(len(reader.training_rows(row)) != 1 for row in rows_of(rows)):
        trainer.train_dataset = [part for row in rows_of(rows) for part in reader.training_rows(row)]
    for dataset in trainer.eval_dataset.values() if isinstance(trainer.eval_dataset, dict) else [trainer.eval_dataset]:
        trainer.survey("validation", dataset)
    return trainer.survey("training", trainer.train_dataset)


def survey_tokenized(trainer: Any, dataset: Any) -> None:
    """Tokenized rows that are first seen by `evaluate` may be labelled in a way that skews its scores."""
    known = trainer.eval_dataset.values() if isinstance(trainer.eval_dataset, dict) else [trainer.eval_dataset]
    is_new = not isinstance(dataset, str | dict) and has_length(dataset) and not any(dataset is one for one in known)
    if is_new and "input_ids" in next(iter(rows_of(dataset)), ()):
        survey(trainer, "evaluation", dataset)


def survey(trainer: Any, name: str, dataset: Any) -> Traits:
    if not has_length(dataset) or not (reader := _reader(trainer)):
        return trainer.head.traits
    if len(dataset) == 0:
        raise ValueError(f"The {name} data has no rows")
    reader.batch_size = trainer.args.train_batch_size if name == "training" else trainer.args.eval_batch_size
    try:
        return reader.survey(rows_of(dataset))
    except ValueError as error:
        raise ValueError(f"In the {name} data: {error}") from None
