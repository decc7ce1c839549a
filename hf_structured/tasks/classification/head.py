"""Classification of whole texts: a chain with one position."""

from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import ModelOutput

from ...models.auto import AutoHead
from ...models.head import Batch, Options, StructuredOutput
from ...models.window_plan import windows_of
from ...models.windows import WindowedHead, tokens_of, unpadded
from ...objectives.base import Loss
from ...objectives.presets import Presets
from ...spaces.base import ExactSpace
from ...spaces.chain.kernels import reference
from ...spaces.chain.space import LinearChain
from ...spaces.context import Context, Traits
from ...spaces.outputs import PAD, draw


class Choice(LinearChain):
    """A chain of one position, in time and memory that are linear in the classes.

    Its `transitions` are a view of one zero. The compiled kernels would copy that out, so the plain programs run.
    """

    _kernels = reference
    likelihood = ExactSpace.likelihood

    def __init__(self, logits: Tensor, mask: Tensor) -> None:
        """`logits` are `[batch, classes]` and `mask` is `[batch, 1]`."""
        size, dtype = logits.shape[-1], torch.promote_types(logits.dtype, torch.float32)
        super().__init__(logits[:, None], logits.new_zeros((), dtype=dtype).expand(size, size), mask=mask)

    def mark_nan(self, losses: Tensor) -> Tensor:
        return losses.masked_fill((self.emissions.isnan().any(2) & self.mask).any(1), torch.nan)

    def tables(self) -> tuple[Tensor, ...]:
        return (self.emissions,)

    def with_tables(self, *tables: Tensor) -> Self:
        return self.replaced(emissions=tables[0])

    def expected_counts(self) -> tuple[Tensor, ...]:
        return (self.marginals(),)

    def step_logits(self, history: Tensor, withheld: Tensor | None = None, at: Tensor | None = None) -> Tensor:
        return self.emissions[self.mask if at is None else at]

    def rollout(self) -> Tensor:
        uniforms = self.context.uniforms(*self.mask.shape, device=self.mask.device)
        return draw(self.emissions.detach(), uniforms).where(self.mask, PAD)


class ClassifierHead(WindowedHead):
    """Adds no weights. `labels` and the result of `decode` are `[batch]`.

    The logits of a row longer than `window` are the mean of its windows'. Only a pair's windows need to know where its
    texts part, from `special_tokens_mask` or else from `token_type_ids`. An objective learns a teacher's logits,
    `teacher_scores` `[batch, labels]`, in place of the label of each row in which they are not all 0.
    """

    task = "text-classification"
    head_name = "classifier"
    stock_auto = "AutoModelForSequenceClassification"
    our_auto = "hf_structured.AutoStructuredModelForSequenceClassification"
    presets: ClassVar[Presets] = {
        "auto": {"mle_steps": None, "adversarial_step": 0.0},  # the step gains nothing on classes
        "perceptron": {"mle_weight": 0.5},
        "summed_perceptron": {"mle_weight": 0.5},
    }
    extra_inputs = ("special_tokens_mask", "teacher_scores")

    def __init__(self, config: PreTrainedConfig, *args: object, **kwargs: object) -> None:
        if config.num_labels < 2 or config.problem_type in ("regression", "multi_label_classification"):
            raise ValueError("The classifier picks one of two or more labels; a binary task has two in id2label")
        super().__init__(config, *args, **kwargs)

    @property
    def traits(self) -> Traits:
        labels = self.labels
        return Traits("classifier", len(labels), exact=True, history=False, labels=labels, presets=self.presets)

    def _pooled_logits(self, special: Tensor | None, inputs: Batch) -> Tensor:
        types, windows = inputs.get("token_type_ids"), []
        for row, kept in enumerate(unpadded(inputs)):
            is_marker = np.zeros(kept.sum(), bool) if special is None else special[row].bool().cpu().numpy()[kept]
            if special is None and types is not None and kept.any():  # a separator closes each text
                is_marker[[0, *np.flatnonzero(np.diff(types[row].cpu().numpy()[kept])), -1]] = True
            windows.append(windows_of(is_marker, self.window))
        singly = getattr(self.config.get_text_config(), "pad_token_id", None) is None  # a decoder then takes no batch
        logits = self.read_windows(self.stock_forward, inputs, windows, singly)
        return torch.stack([part.mean(0) for part in logits.split([len(own) for own in windows])])

    def _output(self, labels: Tensor | None, special: Tensor | None, inputs: Batch) -> ModelOutput:
        if tokens_of(inputs).shape[1] <= self.window:
            return self.stock_forward(labels=labels, **inputs)
        logits = self._pooled_logits(special, inputs)
        loss = None if labels is None else torch.nn.functional.cross_entropy(logits, labels.view(-1))
        return SequenceClassifierOutput(loss, logits)

    def forward(
        self,
        labels: Tensor | None = None,
        special_tokens_mask: Tensor | None = None,
        objective: Loss | None = None,
        context: Context | None = None,
        decoding: Options | None = None,
        teacher_scores: Tensor | None = None,
        **inputs: object,
    ) -> ModelOutput:
        if objective is None and decoding is None:
            return self._output(labels, special_tokens_mask, inputs)
        logits = self._output(None, special_tokens_mask, inputs).logits
        results = {} if decoding is None else {"decoded": logits.argmax(-1)}
        if objective is not None and labels is not None:
            gold = labels.view(-1, 1)
            chain = Choice(logits, gold != PAD)
            chain.context = self._context(context)
            if teacher_scores is not None:
                is_gold = gold == torch.arange(logits.shape[1], device=gold.device)
                allowed = is_gold | teacher_scores.any(1, keepdim=True)
                chain = chain.taught(allowed[:, None], teacher_scores[:, None])
            results |= self._losses(chain, gold, objective, chain.mask.sum(1))
        return StructuredOutput(**results)


class AutoStructuredModelForSequenceClassification(AutoHead):
    """A classifier of whole texts that trains on any objective. Its checkpoints are stock ones.

    The output space is one choice among the labels, scored by the backbone's own logits `[batch, labels]`. So the
    likelihood is the cross-entropy, and the hinge is the multiclass one of Crammer and Singer (2001), "On the
    Algorithmic Implementation of Multiclass Kernel-based Vector Machines". `labels` and `decode` are `[batch]`.

    >>> from transformers import BertConfig
    >>> config = BertConfig(vocab_size=10, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    >>> model = hs.AutoStructuredModelForSequenceClassification.from_config(config, id2label=["no", "yes", "maybe"])
    >>> input_ids = torch.tensor([[1, 4, 2], [1, 5, 2]])
    >>> model(input_ids=input_ids).logits.shape, model.decode(input_ids=input_ids).shape
    (torch.Size([2, 3]), torch.Size([2]))
    """

    heads = (ClassifierHead,)
