"""Classification of whole texts: a chain with one position."""

from typing import Any, ClassVar

from torch import Tensor

from ...models.auto import AutoHead
from ...models.head import Head, StructuredOutput
from ...models.windows import native_window
from ...objectives.base import Loss
from ...objectives.presets import Presets
from ...spaces.chain.space import LinearChain
from ...spaces.context import Context, Traits
from ...spaces.outputs import PAD


class ClassifierHead(Head):
    """Adds no weights. `labels` and the result of `decode` are `[batch]`."""

    task = "text-classification"
    head_name = "classifier"
    stock_auto = "AutoModelForSequenceClassification"
    our_auto = "hf_structured.AutoStructuredModelForSequenceClassification"
    presets: ClassVar[Presets] = {"perceptron": {"mle_weight": 0.5}, "summed_perceptron": {"mle_weight": 0.5}}

    def __init__(self, config: Any, *args: Any, **kwargs: Any) -> None:
        if config.num_labels < 2 or config.problem_type in ("regression", "multi_label_classification"):
            raise ValueError("The classifier picks one of two or more labels; a binary task has two in id2label")
        super().__init__(config, *args, **kwargs)

    @property
    def window(self) -> int:
        """A text is cut at this many tokens."""
        return native_window(self)

    @property
    def traits(self) -> Traits:
        return Traits(
            "classifier", len(self.labels), exact=True, history=False, labels=self.labels, presets=self.presets
        )

    def forward(
        self,
        labels: Tensor | None = None,
        objective: Loss | None = None,
        context: Context | None = None,
        decoding: dict[str, Any] | None = None,
        **inputs: Any,
    ) -> Any:
        if objective is None and decoding is None:
            return self.stock_forward(labels=labels, **inputs)
        logits = self.stock_forward(**inputs).logits
        results = {} if decoding is None else {"decoded": logits.argmax(-1)}
        if objective is not None and labels is not None:
            gold, size = labels.view(-1, 1), logits.shape[-1]
            chain = LinearChain(logits[:, None], logits.new_zeros(size, size), mask=gold != PAD)
            chain.context = self._context(context)
            results |= self._losses(chain, gold, objective, chain.mask.sum(1))
        return StructuredOutput(**results)


class AutoStructuredModelForSequenceClassification(AutoHead):
    """A classifier of whole texts that trains on any objective. Its checkpoints are stock ones."""

    heads = (ClassifierHead,)
