"""Batches that hold the same rows on any number of ranks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from accelerate.data_loader import DataLoaderShard
from torch.utils.data import IterableDataset
from transformers import TrainerState
from transformers.trainer_pt_utils import LengthGroupedSampler
from transformers.trainer_utils import has_length

from ...tasks.collator import Collator
from ..run.run_folder import STATE

REAL_ROWS = "real_rows"
"""A batch's entry for how many of its rows count. The rest are repeats, there to keep the ranks in step."""


@contextmanager
def changed(owner: Any, **settings: Any) -> Iterator[None]:
    """Inside, the stock trainer sees other settings."""
    before = {name: getattr(owner, name) for name in settings}
    vars(owner).update(settings)
    try:
        yield
    finally:
        vars(owner).update(before)


def rows_of(dataset: Any) -> Iterator[Any]:
    return iter(dataset) if hasattr(dataset, "__iter__") else (dataset[i] for i in range(len(dataset)))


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
            try:
                batch = self.collate(own + repeats)
            except KeyError as error:
                raise ValueError(f"A streamed row lacks {error}: it has no reference, or other columns.") from error
            yield {**batch, REAL_ROWS: len(own)}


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


def sampler(trainer: Any, rows: Any, stock_sampler: Callable[[Any], Any]) -> Any:
    args, collator = trainer.args, trainer.data_collator
    by_length = args.train_sampling_strategy in ("group_by_length", "batch_rebalance")
    if by_length and has_length(rows) and isinstance(collator, Collator) and collator.is_text(rows[0]):
        # The stock samplers measure a row's input_ids, which text does not have yet.
        rows = [{"input_ids": range(len(collator.features(row)["input_ids"]))} for row in rows_of(rows)]
    if not isinstance(stock := stock_sampler(rows), LengthGroupedSampler):
        return stock
    seed = args.seed if args.data_seed is None else args.data_seed
    return _SeededGroups(trainer.get_total_train_batch_size(args), stock.lengths, seed)


def data_loader(trainer: Any, rows: Any, stock_loader: Callable[[], Any], training: bool = False) -> Any:
    with changed(trainer.args, **({"remove_unused_columns": False} if trainer.reward else {})):  # it may read any
        return _data_loader(trainer, rows, stock_loader, training)


def _data_loader(trainer: Any, rows: Any, stock_loader: Callable[[], Any], training: bool) -> Any:
    args, accelerator = trainer.args, trainer.accelerator
    if not isinstance(rows, IterableDataset):
        in_order = {"dataloader_drop_last": False, "train_sampling_strategy": "sequential"}  # every row is scored
        with changed(args, **({} if training else in_order)):
            return stock_loader()
    size = trainer.micro_batch_size if training else args.eval_batch_size
    batches = _StreamBatches(
        rows,
        trainer.collator_of_known_columns(),
        size=size // accelerator.num_processes if accelerator.split_batches else size,
        rank=accelerator.process_index,
        ranks=accelerator.num_processes,
        drop_last=training and args.dataloader_drop_last,
        expand=getattr(trainer.data_collator, "training_rows", None) if training else None,
    )
    workers = {name: getattr(args, f"dataloader_{name}") for name in ("num_workers", "prefetch_factor", "pin_memory")}
    return DataLoaderShard(batches, batch_size=None, collate_fn=_unchanged, **workers)


def marking_repeats(trainer: Any, batches: Iterator[Any]) -> Iterator[Any]:
    """Accelerate fills up an epoch's last batches with its first rows, which would then be learnt twice."""
    loader = trainer.accelerator.gradient_state
    fills = trainer.accelerator.num_processes > 1 and trainer.args.train_sampling_strategy != "batch_rebalance"
    for batch in batches:
        if fills and loader.end_of_dataloader and loader.remainder > 0:
            before = trainer.accelerator.process_index * len(trainer.head.count_gold(batch))
            batch = {**batch, REAL_ROWS: max(0, loader.remainder - before)}
        yield batch


def stream_position(trainer: Any, checkpoint: Any) -> tuple[int, int] | None:
    """The passes and batches that a resumed stream skips. Transformers assumes that it never ended."""
    if has_length(trainer.train_dataset) or not trainer.state.global_step or trainer.args.ignore_data_skip:
        return None
    saved = TrainerState.load_from_json(str(Path(checkpoint, STATE)))
    passes, share = divmod(saved.epoch, 1)  # its `epoch` is passes + batches / the run's batches
    return int(passes), round(share * saved.max_steps * trainer.args.gradient_accumulation_steps)
