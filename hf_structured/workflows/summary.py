"""What a run says of its data, its model and its plan before the first step."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import transformers

from ..formats.corpus import Corpus
from ..messages import first_few
from ..tasks import Task
from ..training.callbacks.progress import phase_names
from ..training.trainer import StructuredTrainer


def _data(task: Task, corpus: Corpus) -> str:
    text = f"{len(corpus.rows):,} rows, {sum(len(task.words(row)) for row in corpus.rows):,} words"
    text += f", read as {corpus.format}" if corpus.format else ""
    counts = [f"{label} {count:,}" for label, count in task.describe(corpus).get("labels", {}).items()]
    return f"{text}; {first_few(counts, 6)}" if counts else text


def summary(trainer: StructuredTrainer, task: Task, name: str | None, splits: dict[str, Corpus]) -> str:
    args, head, steps = trainer.args, trainer.head, trainer.planned_steps
    lines = {split: _data(task, corpus) for split, corpus in splits.items()}
    trained = sum(weight.numel() for weight in trainer.model.parameters() if weight.requires_grad)
    lines["model"] = f"{name}, {trained:,} weights to train"
    if head.new_modules:
        lines["model"] += f"; new layers: {first_few(list(head.new_modules), 4)}"
    batch_size = trainer.get_total_train_batch_size(args)
    lines["steps"] = f"{steps:,} of {batch_size} rows, at a rate of {args.learning_rate:g}"
    if speedups := [speedup for speedup, is_on in vars(trainer.speedups).items() if is_on]:
        lines["speed-ups"] = ", ".join(speedups)
    record = trainer.phases.record(steps)
    first, second = phase_names(record)
    switch = record["mle_steps"]
    both = f"{first}, then {second} after step {switch:,}"
    lines["objective"] = second if switch == 0 else both if switch < steps else first
    return "\n".join(f"{key:10}  {text}" for key, text in lines.items())


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without its bars for reading and writing weights, and its load report, whose news the summary gives."""
    loggers = [logging.getLogger(f"transformers.{name}") for name in ("modeling_utils", "trainer_utils")]
    held = []

    def passes(record: logging.LogRecord) -> bool:
        if "LOAD REPORT" in record.getMessage():
            held.append(record)
        # On resuming, it takes a share of the run and the steps that it came to for two settings.
        changed = re.findall(r"(\S+) \(from args\)", record.getMessage())
        return record not in held and not (changed and all(value.startswith("0.") for value in changed))

    hook = transformers.logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    for logger in loggers:
        logger.addFilter(passes)
    try:
        yield
    except RuntimeError as error:
        for record in held if "report" in str(error) else ():  # weights that do not fit: it points there
            loggers[0].callHandlers(record)
        raise
    finally:
        for logger in loggers:
            logger.removeFilter(passes)
        transformers.logging.set_tqdm_hook(hook)
