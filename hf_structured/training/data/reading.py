"""Reading a trainer's data ahead, so that a bad row is refused before the first step."""

import torch
from transformers import DataCollatorForSeq2Seq, DataCollatorForTokenClassification
from transformers.trainer_utils import has_length

from ...models.head import Batch
from ...spaces.context import Traits
from ...spaces.outputs import PAD
from ...tasks import collator_for, task_of
from ...tasks.analysis.trained_rows import note_rows
from ...tasks.collator import Collator
from ..arguments import STOCK_BATCH_SIZE
from ..part import TrainerPart
from ..plan.phases import check_needs_no_gold
from ..plan.resuming import checkpoint_for
from ..run import run_folder
from .batches import Rows, rows_of

_PADDERS = (DataCollatorForSeq2Seq, DataCollatorForTokenClassification)  # stock collators that only pad


class Reading(TrainerPart):
    def in_context(self, rows: Rows) -> Rows:
        """The data set, with each row's neighbours where the model reads them."""
        collator = self.trainer.data_collator
        return collator.in_context(rows) if isinstance(collator, Collator) else rows

    def _reader(self) -> Collator | None:
        """A collator that can check a row; None if the user's own reads them."""
        if type(self.trainer.data_collator) in _PADDERS:
            return collator_for(self.trainer.head, self.trainer.text_tokenizer)
        return self.trainer.data_collator if isinstance(self.trainer.data_collator, Collator) else None

    def _validation_sets(self) -> list[Rows]:
        given = self.trainer.eval_dataset
        return [*given.values()] if isinstance(given, dict) else [given]

    def has_lengths(self) -> bool:
        """Whether the training rows can be measured in tokens, and so grouped by length."""
        rows, reader = self.trainer.train_dataset, self._reader()
        is_indexed = has_length(rows) and hasattr(rows, "__getitem__")
        return is_indexed and reader is not None and "input_ids" in reader.features(rows[0])

    def read_data(self) -> Traits:
        """Fit the model's options and the collator to the data. Returns the traits of the space that training sees."""
        trainer = self.trainer
        head, tokenizer, rows = trainer.head, trainer.text_tokenizer, trainer.train_dataset
        # A stopped run goes on as it began; these options are from format 3.
        if (stopped := checkpoint_for(self.args.__dict__)) and run_folder.is_whole(stopped):
            saved = run_folder.config_of(stopped).get("structured") or {}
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
        if reader := self._reader():
            reader.has_reward = trainer.reward is not None
        rows = trainer.train_dataset = self.in_context(rows)
        if has_length(rows) and reader and any(len(reader.training_rows(row)) != 1 for row in rows_of(rows)):
            trainer.train_dataset = [part for row in rows_of(rows) for part in reader.training_rows(row)]
        for dataset in self._validation_sets():
            trainer.survey("validation", dataset)
        traits = trainer.survey("training", trainer.train_dataset)
        if traits.longest_gold and not traits.exact:  # a lattice is as long as its source makes it
            head.learn_length(traits.longest_gold)
        return traits

    def survey_tokenized(self, dataset: Rows) -> None:
        """Tokenized rows that are first seen by `evaluate` may be labelled in a way that skews its scores."""
        is_new = not isinstance(dataset, str | dict) and all(dataset is not one for one in self._validation_sets())
        if is_new and has_length(dataset) and "input_ids" in next(iter(rows_of(dataset)), ()):
            self.survey("evaluation", dataset)

    def survey(self, name: str, dataset: Rows) -> Traits:
        if not has_length(dataset) or not (reader := self._reader()):
            return self.trainer.head.traits
        if len(dataset) == 0:
            raise ValueError(f"The {name} data has no rows")
        args = self.args
        reader.batch_size = args.train_batch_size if name == "training" else args.eval_batch_size
        try:
            return reader.survey(rows_of(dataset))
        except ValueError as error:
            if name == "training" or args.per_device_eval_batch_size or reader.batch_size <= STOCK_BATCH_SIZE:
                raise ValueError(f"In the {name} data: {error}") from None
        args.per_device_eval_batch_size = STOCK_BATCH_SIZE  # the larger batch of our choosing may have passed a limit
        return self.survey(name, dataset)

    def check_streamed_gold(self, batches: list[Batch]) -> None:
        """A stream's rows were not read ahead, and one without a reference must not pass with a loss of zero."""
        if any("labels" not in batch for batch in batches):
            raise ValueError("Some of the training rows have no reference. Only a reward needs none.")
        has_gold = torch.cat([(batch["labels"] != PAD).any(-1) for batch in batches])
        begins_without = self.state.global_step == 0 and not has_gold.any()
        if begins_without or (not has_gold.all() and any(batch.get("references") for batch in batches)):
            check_needs_no_gold(self.trainer.phases.objective, "Some")
        if begins_without and not self.trainer.phases.phase(0, self.trainer.total_steps):
            raise ValueError("The stream's first rows have no reference for the likelihood. Set mle_steps to 0.")

    def sorted_for_scores(self, rows: Rows) -> Rows | None:
        """The rows by length, so that batches need little padding. None where their order may matter."""
        is_free = self.trainer.compute_metrics is None and not self.args.dataloader_persistent_workers
        if not self.trainer.speedups.group_by_length or not is_free or type(rows) is not list:
            return None
        return sorted(self.in_context(rows), key=lambda row: -len(str(row)))
