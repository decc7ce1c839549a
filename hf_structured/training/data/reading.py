"""Reading a trainer's data ahead, so that a bad row is refused before the first step."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from transformers import DataCollatorForSeq2Seq, DataCollatorForTokenClassification
from transformers.trainer_utils import has_length
from transformers.utils import CONFIG_NAME

from ...models.head import Batch, Options
from ...models.locating import HEAD_CONFIG_FILE
from ...spaces.context import Traits
from ...spaces.outputs import PAD
from ...tasks import collator_for, task_of
from ...tasks.analysis.trained_rows import note_rows
from ...tasks.collator import Collator
from ..arguments import STOCK_BATCH_SIZE, StructuredTrainingArguments
from ..plan.phases import check_needs_no_gold
from ..run.run_folder import checkpoints, is_whole
from .batches import Rows, rows_of

if TYPE_CHECKING:
    from ..trainer import StructuredTrainer

_PADDERS = (DataCollatorForSeq2Seq, DataCollatorForTokenClassification)  # stock collators that only pad


def _reader(trainer: StructuredTrainer) -> Collator | None:
    """A collator that can check a row; None if the user's own reads them."""
    if type(trainer.data_collator) in _PADDERS:
        return collator_for(trainer.head, trainer.text_tokenizer)
    return trainer.data_collator if isinstance(trainer.data_collator, Collator) else None


def _validation_sets(trainer: StructuredTrainer) -> list[Rows]:
    return [*trainer.eval_dataset.values()] if isinstance(trainer.eval_dataset, dict) else [trainer.eval_dataset]


def has_lengths(trainer: StructuredTrainer) -> bool:
    """Whether the training rows can be measured in tokens, and so grouped by length."""
    rows, reader = trainer.train_dataset, _reader(trainer)
    return (
        has_length(rows)
        and hasattr(rows, "__getitem__")
        and reader is not None
        and "input_ids" in reader.features(rows[0])
    )


def read_data(trainer: StructuredTrainer) -> Traits:
    """Fit the model's options and the collator to the data, and return the traits of the space that training sees."""
    head, tokenizer, rows = trainer.head, trainer.text_tokenizer, trainer.train_dataset
    for saved in _stopped_options(trainer.args):  # a stopped run goes on as it began; these options are from format 3
        if head.options.get("add_characters"):
            head.options["add_characters"] = saved.get("add_characters", False)
        if head.options.get("skip_long_targets") is False:
            head.options["skip_long_targets"] = saved.get("skip_long_targets", True)
    if rows is not None:
        is_readable = has_length(rows) and (not trainer.has_own_collator or type(trainer.data_collator) in _PADDERS)
        task_of(head).record_conventions(head, tokenizer, rows_of(rows) if is_readable else ())
        if is_readable and task_of(head).marks_spans:
            note_rows(head, tokenizer, rows_of(rows))
    if not trainer.has_own_collator:
        trainer.data_collator = collator_for(head, tokenizer)
    if reader := _reader(trainer):
        reader.has_reward = trainer.reward is not None
    rows = trainer.train_dataset = trainer.in_context(rows)
    if has_length(rows) and reader and any(len(reader.training_rows(row)) != 1 for row in rows_of(rows)):
        trainer.train_dataset = [part for row in rows_of(rows) for part in reader.training_rows(row)]
    for dataset in _validation_sets(trainer):
        trainer.survey("validation", dataset)
    traits = trainer.survey("training", trainer.train_dataset)
    if traits.longest_gold and not traits.exact:  # a lattice is as long as its source makes it
        head.learn_length(traits.longest_gold)
    return traits


def _stopped_options(args: StructuredTrainingArguments) -> list[Options]:
    """The head's options in the checkpoint that the run will resume from, if any."""
    stopped = [] if args.overwrite_output_dir else [*checkpoints(Path(args.output_dir)).values()][-1:]
    stopped = [Path(args.resume_from_checkpoint)] if isinstance(args.resume_from_checkpoint, str) else stopped
    files = (folder / name for folder in stopped for name in (CONFIG_NAME, HEAD_CONFIG_FILE))
    return [
        json.loads(file.read_bytes()).get("structured") or {}
        for file in files
        if is_whole(file.parent) and file.exists()
    ]


def survey_tokenized(trainer: StructuredTrainer, dataset: Rows) -> None:
    """Tokenized rows that are first seen by `evaluate` may be labelled in a way that skews its scores."""
    known = _validation_sets(trainer)
    is_new = not isinstance(dataset, str | dict) and has_length(dataset) and not any(dataset is one for one in known)
    if is_new and "input_ids" in next(iter(rows_of(dataset)), ()):
        survey(trainer, "evaluation", dataset)


def survey(trainer: StructuredTrainer, name: str, dataset: Rows) -> Traits:
    if not has_length(dataset) or not (reader := _reader(trainer)):
        return trainer.head.traits
    if len(dataset) == 0:
        raise ValueError(f"The {name} data has no rows")
    args = trainer.args
    reader.batch_size = args.train_batch_size if name == "training" else args.eval_batch_size
    try:
        return reader.survey(rows_of(dataset))
    except ValueError as error:
        if name == "training" or args.per_device_eval_batch_size or reader.batch_size <= STOCK_BATCH_SIZE:
            raise ValueError(f"In the {name} data: {error}") from None
    args.per_device_eval_batch_size = STOCK_BATCH_SIZE  # the larger batch of our choosing may be what passed a limit
    return survey(trainer, name, dataset)


def check_streamed_gold(trainer: StructuredTrainer, batches: list[Batch]) -> None:
    """A stream's rows were not read ahead, and one without a reference must not pass with a loss of zero."""
    if any("labels" not in batch for batch in batches):
        raise ValueError("Some of the training rows have no reference. Only a reward needs none.")
    has_gold = torch.cat([(batch["labels"] != PAD).any(-1) for batch in batches])
    begins_without = trainer.state.global_step == 0 and not has_gold.any()
    if begins_without or (not has_gold.all() and any(batch.get("references") for batch in batches)):
        check_needs_no_gold(trainer.phases.objective, "Some")
    if begins_without and not trainer.phases.phase(0, trainer.total_steps):
        raise ValueError("The stream's first rows have no reference for the likelihood. Set mle_steps to 0.")


def sorted_for_scores(trainer: StructuredTrainer, rows: Rows) -> Rows | None:
    """The rows by length, so that batches need little padding. None where their order may matter."""
    is_free = trainer.compute_metrics is None and not trainer.args.dataloader_persistent_workers
    if not trainer.speedups.group_by_length or not is_free or type(rows) is not list:
        return None
    return sorted(trainer.in_context(rows), key=lambda row: -len(str(row)))
