"""Batches that hold the same rows on any number of ranks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from accelerate.data_loader import DataLoaderShard
from torch.utils.data import IterableDataset, SequentialSampler
from transformers import Trainer, TrainerState
from transformers.trainer_pt_utils import LengthGroupedSampler
from transformers.trainer_utils import has_length

from ..tasks.collator import Collator
from .run_folder import STATE

REAL_ROWS = "real_rows"
"""A batch's entry for how many of its rows count. The rest are repeats, there to keep the ranks in step."""


def rows_of(dataset: Any) -> Iterator[Any]:
    return iter(dataset) if hasattr(dataset, "__iter__") else (dataset[i] for i in range(len(dataset)))


def training_rows(dataset: Any, collator: Collator) -> Any:
    """The data set, or a list if some of its rows train as several."""
    if all(len(collator.training_rows(row)) == 1 for row in rows_of(dataset)):
        return dataset
    return [part for row in rows_of(dataset) for part in collator.training_rows(row)]


@dataclass(eq=False)
class _StreamBatches(IterableDataset):
    """Every rank reads the whole stream and collates its share. Dealing out files would let one run dry first."""

    rows: Any
    collate: Callable[[list[Any]], Any]
    size: int
    rank: int
    ranks: int
    drop_last: bool
    expand: Callable[[Any], list[Any]] | None

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.rows, "set_epoch"):
            self.rows.set_epoch(epoch)

    def __len__(self) -> int:
        whole, rest = divmod(len(self.rows), self.size * self.ranks)  # TypeError if unsized, as the trainer expects
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rows = chain.from_iterable(map(self.expand, self.rows)) if self.expand else iter(self.rows)
        while shared := list(islice(rows, self.size * self.ranks)):
            if self.drop_last and len(shared) < self.size * self.ranks:
                return
            own = shared[self.rank * self.size : (self.rank + 1) * self.size]
            repeats = shared[:1] * (min(self.size, len(shared)) - len(own))
            yield {**self.collate(own + repeats), REAL_ROWS: len(own)}


class _SeededGroups(LengthGroupedSampler):
    """The stock sampler shuffles with the global generator, whose state differs between ranks and after a resume."""

    def __init__(self, rows_in_step: int, lengths: list[int], seed: int) -> None:
        super().__init__(rows_in_step, lengths=lengths)
        self.seed, self.epoch = seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        self.generator = torch.Generator().manual_seed(self.seed + self.epoch)
        return super().__iter__()


def _unchanged(batch: Any) -> Any:
    return batch


class Batches(Trainer):
    """The part of `StructuredTrainer` that makes data loaders."""

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        rows, collator = self.train_dataset if train_dataset is None else train_dataset, self.data_collator
        by_length = self.args.train_sampling_strategy in ("group_by_length", "batch_rebalance")
        if by_length and has_length(rows) and isinstance(collator, Collator) and collator.is_text(rows[0]):
            # The stock samplers measure a row's input_ids, which text does not have yet.
            rows = [{"input_ids": range(len(collator.features(row)["input_ids"]))} for row in rows_of(rows)]
        sampler, args = super()._get_train_sampler(rows), self.args
        if not isinstance(sampler, LengthGroupedSampler):
            return sampler
        seed = args.seed if args.data_seed is None else args.data_seed
        return _SeededGroups(self.get_total_train_batch_size(args), sampler.lengths, seed)

    def _get_eval_sampler(self, eval_dataset: Any) -> Any:
        """In order. Under `group_by_length` the stock sampler shuffles, and predictions would not match their rows."""
        return SequentialSampler(eval_dataset) if has_length(eval_dataset) else None

    def _get_dataloader(self, dataset: Any, description: str, batch_size: int, *rest: Any, **settings: Any) -> Any:
        args, training = self.args, settings.get("is_training", False)
        if not isinstance(dataset, IterableDataset):
            drop_last = args.dataloader_drop_last
            try:
                args.dataloader_drop_last &= training  # scores must cover every row
                return super()._get_dataloader(dataset, description, batch_size, *rest, **settings)
            finally:
                args.dataloader_drop_last = drop_last
        ranks = self.accelerator.num_processes
        batches = _StreamBatches(
            dataset,
            self._get_collator_with_removed_columns(self.data_collator, description),
            size=batch_size // ranks if self.accelerator.split_batches else batch_size,
            rank=self.accelerator.process_index,
            ranks=ranks,
            drop_last=training and args.dataloader_drop_last,
            expand=getattr(self.data_collator, "training_rows", None) if training else None,
        )
        return DataLoaderShard(
            batches,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=args.dataloader_num_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            pin_memory=args.dataloader_pin_memory,
        )

    def _marking_repeats(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Accelerate fills up an epoch's last batches with its first rows, which would then be learnt twice."""
        loader = self.accelerator.gradient_state
        fills = self.accelerator.num_processes > 1 and self.args.train_sampling_strategy != "batch_rebalance"
        for batch in batches:
            if fills and loader.end_of_dataloader and loader.remainder > 0:
                before = self.accelerator.process_index * len(self.head.count_gold(batch))
                batch = {**batch, REAL_ROWS: max(0, loader.remainder - before)}
            yield batch

    def _init_training_state(self, max_steps: int, per_epoch: int, epochs: int, checkpoint: Any, trial: Any) -> Any:
        position = super()._init_training_state(max_steps, per_epoch, epochs, checkpoint, trial)
        if has_length(self.train_dataset) or not self.state.global_step or self.args.ignore_data_skip:
            return position
        # The stock method assumes that a stream never ended. Its `epoch` is passes + batches / the run's batches.
        saved = TrainerState.load_from_json(str(Path(checkpoint, STATE)))
        passes, share = divmod(saved.epoch, 1)
        return int(passes), round(share * saved.max_steps * self.args.gradient_accumulation_steps)
