"""One object for each task, and the table that names them. Importing it loads neither torch nor Transformers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..messages import unknown
from .base import Task
from .classification.task import Classification
from .generation.causal.task import TextGeneration
from .generation.seq2seq.task import Seq2Seq
from .spans.task import SpanClassification
from .tagging.task import Tagging

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase

    from ..models.head import Head
    from .collator import Collator

TASKS: dict[str, Task] = {
    task.name: task for task in (Tagging(), Seq2Seq(), Classification(), TextGeneration(), SpanClassification())
}


def register(task: Task) -> None:
    """Add a task of your own."""
    TASKS[task.name] = task


def task_named(name: object) -> Task:
    named = {alias: task for task in TASKS.values() for alias in (task.name, *task.aliases)}
    if not isinstance(name, str) or name not in named:
        raise unknown("task", name, named)
    return named[name]


def task_of(model: Head) -> Task:
    return task_named(model.task)


def trained_task(config: PreTrainedConfig) -> str | None:
    """The task that a checkpoint has a head for, if its config tells."""
    if name := (getattr(config, "structured", None) or {}).get("task"):
        return name
    # A class's name says more than the kind of backbone: BART also comes as a classifier.
    named = (task for task in TASKS.values() for name in config.architectures or () if name.endswith(task.endings))
    return next((task.name for task in (*named, *(task for task in TASKS.values() if task.is_built_in(config)))), None)


def check_task(name: object, config: PreTrainedConfig, task: Task) -> None:
    """A classifier's weights would fit a tagger, and give nonsense there."""
    if (found := trained_task(config)) not in (None, task.name):
        raise ValueError(f"{name} is a model for {found}, not {task.name}")


def collator_for(model: Head, tokenizer: PreTrainedTokenizerBase | None) -> Collator:
    return task_of(model).collator(model, tokenizer)
