"""A task's part in `export`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ...formats.corpus import Record
from ...models.head import Head
from ...models.window_plan import padded
from ...models.words import WordEncoder
from .. import collator_for, task_of
from .window_graph import window_constants


class Network(NamedTuple):
    run: Callable[..., Tensor]
    inputs: dict[str, tuple[np.ndarray, tuple[str, ...]]]  # an example of each, and the names of its axes that vary


class Exporter(ABC):
    graph: ClassVar[str]  # the whole graph in ONNX's text form, in which a node such as `Scores` stands for a network
    example: ClassVar[str]  # in the README: code that serves the folder
    notes: ClassVar[str]  # and what the graph takes and gives
    inputs: ClassVar[tuple[str, ...]] = ("input_ids", "attention_mask")  # of the backbone

    def __init__(self, model: Head, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model, self.tokenizer, self.task = model, tokenizer, task_of(model)
        self.pad_id = collator_for(model, tokenizer).pad_id

    def networks(self) -> dict[str, Network]:
        """What is traced, by name. A task may add small ones to the backbone's."""
        batch = self.batch([7, 5, 3])
        return {"scores": Network(self.scores, {name: (batch[name], ("batch", "length")) for name in self.inputs})}

    @abstractmethod
    def scores(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """The backbone, for rows that fit its window."""

    def read(self, scores: np.ndarray, batch: dict[str, np.ndarray]) -> np.ndarray:
        """Those of the scores that mean anything."""
        return scores

    def constants(self) -> dict[str, np.ndarray]:
        """The values that `graph` uses and does not define."""
        return window_constants(self.model.window)

    def record(self) -> Record:
        """What the pipeline and the README's example need in the config, under `export`."""
        return {}

    @abstractmethod
    def agrees(self, batch: dict[str, Tensor], *outputs: np.ndarray) -> bool:
        """Whether the whole graph's outputs are the model's own answers, but for rounding."""

    def batch(self, lengths: list[int]) -> dict[str, np.ndarray]:
        """Rows of so many random tokens, between the tokenizer's markers. At most some forty in a row begin a word.

        A text that repeats itself would look the same to sparse attention as to full.
        """
        count = min(len(self.tokenizer), self.model.config.get_text_config().vocab_size)
        plain = np.setdiff1d(np.arange(count), self.tokenizer.all_special_ids)
        random = np.random.default_rng(0)
        encoder = WordEncoder(self.tokenizer)
        markers = len(encoder.opening) + len(encoder.closing)
        rows = [[*encoder.opening, *random.choice(plain, max(n - markers, 1)), *encoder.closing] for n in lengths]
        ids, mask = padded(rows, self.pad_id)
        columns, step = np.arange(ids.shape[1]), 1 + ids.shape[1] // 60
        is_word = (columns % step == 0) & (columns // step % 3 > 0)
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids, "word_mask": mask * is_word}
