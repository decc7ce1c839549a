"""Reading a trainer's data ahead, so that a bad row is refused before the first step."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import DataCollatorForSeq2Seq, DataCollatorForTokenClassification
from transformers.trainer_utils import has_length
from transformers.utils import CONFIG_NAME

from ...models.adapters import HEAD_CONFIG_FILE
from ...spaces.context import Traits
from ...tasks import collator_for, task_of
from ...tasks.analysis.trained_rows import note_rows
from ...tasks.collator import Collator
from ..run.run_folder import checkpoints, is_whole
from .batches import rows_of

if TYPE_CHECKING:
    from ..arguments import StructuredTrainingArguments

_PADDERS = (DataCollatorForSeq2Seq, DataCollatorForTokenClassification)  # stock collators that only pad


def _reader(trainer: Any) -> Collator | None:
    """A collator that can check a row; None if the user's own reads them."""
    if type(trainer.data_collator) in _PADDERS:
        return collator_for(trainer.head, trainer.text_tokenizer)
    return trainer.data_collator if isinstance(trainer.data_collator, Collator) else None


def read_data(trainer: Any, has_own_collator: bool) -> Traits:
    """Fit the model's options and the collator to the data, and return the traits of the space that training sees."""
    head, tokenizer, rows = trainer.head, trainer.text_tokenizer, trainer.train_dataset
    if head.options.get("add_characters"):
        head.options["add_characters"] = _adds_characters(trainer.args)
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
    traits = trainer.survey("training", trainer.train_dataset)
    if traits.longest_gold and not traits.exact:  # a lattice is as long as its source makes it
        head.learn_length(traits.longest_gold)
    return traits


def _adds_characters(args: "StructuredTrainingArguments") -> bool:
    """A stopped run goes on as it began. Before format 3 none added any, and its weights have no rows for them."""
    stopped = [] if args.overwrite_output_dir else [*checkpoints(Path(args.output_dir)).values()][-1:]
    stopped = [Path(args.resume_from_checkpoint)] if isinstance(args.resume_from_checkpoint, str) else stopped
    files = (folder / name for folder in stopped for name in (CONFIG_NAME, HEAD_CONFIG_FILE))
    saved = (
        json.loads(file.read_bytes()).get("structured") or {}
        for file in files
        if is_whole(file.parent) and file.exists()
    )
    return all(options.get("add_characters") for options in saved)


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
