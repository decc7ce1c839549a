"""What an objective may need to know besides scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from ..objectives.kept_lists import BatchLists


@dataclass(frozen=True)
class Traits:
    """What a head's output space can do, known before any batch, so that bad pairings are refused early."""

    name: str  # what a message calls it
    size: int  # choices at each position
    exact: bool  # dynamic programming reaches every output
    stepwise: bool = True  # has logits for each position given the history
    history: bool = True  # an output has more than one position
    text: bool = False  # outputs are a tokenizer's ids
    normalized: bool = False  # scores are log-probabilities
    partial: bool = False  # the gold is a set of outputs
    without_gold: float = 0.0  # the share of the rows that have none, and train on a reward
    longest_gold: int = 0  # in tokens, where outputs end when the model says so
    width: int = 0  # the hidden size of the model that is trained
    labels: tuple[str, ...] = ()
    scheme: str = "plain"
    presets: Mapping[str, Any] = field(default_factory=dict, compare=False)  # tuned settings, by the objective's name


class Context:
    """Travels with a space for one batch.

    Not a dataclass: DDP and FSDP rebuild dataclass arguments, and `statistics` has to come back to the caller.
    """

    def __init__(
        self,
        labels: Sequence[str] = (),
        scheme: str = "plain",
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        references: Sequence[Sequence[str]] | None = None,
        progress: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> None:
        self.labels = tuple(labels)
        self.scheme = scheme
        self.tokenizer = tokenizer
        self.references = references  # for each row, the texts that count as right besides the gold
        self.progress = progress  # share of the current training phase that is done
        self.generator = generator
        self.kept_lists: BatchLists | None = None  # for a search that is not run at every step
        self.max_new_tokens: int | None = None  # how far a row with no gold is searched, in place of `decode`'s limit
        self.unjudged_gold: Tensor | None = None  # [batch]: where a reward has just given the gold no value
        self.statistics: dict[str, Tensor] = {}

    def require_tokenizer(self) -> "PreTrainedTokenizerBase":
        if self.tokenizer is None:
            raise ValueError("A text cost or a reward needs the tokenizer: give it to the trainer as processing_class")
        return self.tokenizer

    def reference_ids(self, row: int) -> list[list[int]]:
        """The row's references as outputs."""
        if not self.references or not (texts := self.references[row]):
            return []
        return getattr(texts, "ids", None) or self.require_tokenizer()(text_target=[*texts]).input_ids

    def uniforms(self, *shape: int, device: torch.device) -> Tensor:
        """U[0, 1) draws. Made on the generator's device, so a seed gives the same numbers for any model device."""
        source = self.generator.device if self.generator is not None else device
        return torch.rand(shape, generator=self.generator, device=source).to(device)

    def record(self, name: str, values: Tensor) -> None:
        """Report one number for each row, `[batch]`; the trainer logs their mean under `name`."""
        self.statistics[name] = values.detach().float()
