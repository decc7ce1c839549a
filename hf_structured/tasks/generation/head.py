"""The heads that write text, and what the objectives' names mean on them."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.utils import ModelOutput

from ...messages import check_count, check_counts
from ...models.head import Batch, Head, Options, StructuredOutput
from ...objectives.base import Loss, Mixture
from ...objectives.presets import EXACT_PRESETS, METRIC_COSTS, WITHOUT_COST, Presets
from ...spaces.context import Context, Traits
from ...spaces.decoder.space import DecoderSpace, search_limits, self_normalized_likelihood
from ...spaces.outputs import PAD, lengths, trim
from ...spaces.steps import pick_steps
from .batch import ModelBatch, decoder_config
from .decoding import SETTINGS, Decoding, learnt_limit
from .hooks import sparse_lookups

_LIST = {"search": {"name": "beam", "k": 4, "normalize_length": True}, "mle_weight": 0.3}
# A step of risk is dear, and a few suffice.
_RISK = {"objective": "minimum_risk", "objective_kwargs": {"cost": "bleu"}, "mle_steps": 0.9}
_AUTO: Presets = {
    "auto": {**_RISK, "adversarial_step": 0.0},  # the step gains nothing on a generator
    METRIC_COSTS: {
        **{name: name for name in ("bleu", "chrf")},
        "edit_rate": {"name": "edit_distance", "unit": "word"},
        "exact_match": {"name": "zero_one", "times_length": True},
    },
}
PRESETS: Presets = {
    **_AUTO,
    "auto": {**_AUTO["auto"], "mle_weight": 0.7},  # with less, BLEU rises further, but by leaving content out
    WITHOUT_COST: {"objective": "mle", "adversarial_step": 0.0},  # on held-out text, risk does not earn its time
    "global_likelihood": _LIST,
    "perceptron": {**_LIST, "mle_weight": 0.7},
    "summed_perceptron": {**_LIST, "mle_weight": 0.7},
    "token_hinge": {"mle_weight": 0.3},
    "hinge": {**_LIST, "cost": "edit_distance"},
    "softmax_margin": {**_LIST, "cost": "edit_distance"},
    "minimum_risk": {**_LIST, "cost": "edit_distance"},
    "ranking": {**_LIST, "cost": "edit_distance", "mle_weight": 0.9},  # its sum over pairs drowns a share of 0.3
    "reinforce": {"cost": "edit_distance", "mle_weight": 0.3},
    "raml": {"corruption_rate": 0.02},
}
ONE_PASS_PRESETS: Presets = EXACT_PRESETS | _AUTO


class NBest(NamedTuple):
    """Distinct outputs, best first. Where a row has fewer than `k`, the rest are padding and score -inf."""

    tokens: Tensor  # [batch, k, length]
    log_probs: Tensor  # [batch, k], summed over the tokens; raw scores under global normalization
    scores: Tensor  # [batch, k], what the search ranks by: with the generation config's penalties


@dataclass
class GeneratorOutput(StructuredOutput):
    """With `k` among the `decoding` options, `decoded` and the figures are those of the head's `k_best`."""

    log_probs: Tensor | None = None
    scores: Tensor | None = None
    confidences: Tensor | None = None
    truncated: Tensor | None = None  # [batch, k], or [batch, 1] without `k`: the outputs that reached the limit


class EncoderDecoderHead(Head):
    task = "seq2seq"
    stock_auto = "AutoModelForSeq2SeqLM"
    our_auto = "hf_structured.AutoStructuredModelForSeq2SeqLM"
    has_labels = False
    defaults: ClassVar[Options] = {
        "source_prefix": "",
        "max_source_length": None,
        "max_positions": None,
        "src_lang": "",
        "tgt_lang": "",
        "add_characters": True,
    }


class StepwiseHead(Head):
    """Adds no weights, so checkpoints stay ordinary ones.

    With `normalization="global"`, an output's score is the sum of its raw logits, in training and in `decode`.
    `decode` follows the generation config, and takes its settings as arguments.

    Options:
        longest_target: In tokens. Training records it, and `decode` leaves room for such an output.
        max_positions: The most tokens of a row, for a backbone that states no limit. By default 4,096.
    """

    has_labels = False
    presets = PRESETS
    decoding_options = SETTINGS
    defaults: ClassVar[Options] = {"normalization": "local", "longest_target": None, "max_positions": None}
    stock_limit = 20  # the new tokens that plain Transformers writes where nothing else says

    def __init__(self, config: PreTrainedConfig, *args: object, **kwargs: object) -> None:
        super().__init__(config, *args, **kwargs)
        if self.options["normalization"] not in ("local", "global"):
            raise ValueError(f"normalization must be 'local' or 'global', not {self.options['normalization']!r}")
        check_counts(self.options, longest_target=1, max_positions=1)

    def learn_length(self, tokens: int) -> None:
        """Leave room for outputs of this many tokens, in `decode` and in the stock `generate`."""
        before, saved = self.options["longest_target"] or 0, self.generation_config
        if tokens <= before:
            return
        self.options["longest_target"] = tokens
        allowed = saved.max_new_tokens or (saved.max_length - 1 if saved.max_length else self.stock_limit)
        if allowed < tokens or saved.max_new_tokens == learnt_limit(before):
            saved.max_new_tokens, saved.max_length = learnt_limit(tokens), None

    @property
    def traits(self) -> Traits:
        config = decoder_config(self)
        size = getattr(config, "decoder_vocab_size", None) or config.vocab_size
        normalized = self.options["normalization"] == "local"
        return Traits("decoder", size, exact=False, text=True, normalized=normalized, presets=self.presets)

    def read_batch(self, inputs: Batch, labels: Tensor | None) -> tuple[ModelBatch, Tensor | None]:
        """The inputs as a backbone, and the gold outputs `[batch, length]`."""
        raise NotImplementedError

    def step_targets(self, labels: Tensor) -> Tensor:
        """The label that the stock logits predict at each position."""
        return labels

    def count_gold(self, inputs: Batch) -> Tensor:
        """A row of text with no reference, which trains on a reward, counts as one token."""
        return lengths(self.step_targets(inputs["labels"])).clamp(min=int("references" in inputs))

    def forward(
        self,
        labels: Tensor | None = None,
        objective: Loss | None = None,
        context: Context | None = None,
        decoding: Options | None = None,
        **inputs: object,
    ) -> ModelOutput:
        if self.training and labels is not None:  # for data that no trainer has read ahead
            self.learn_length(int(lengths(self.step_targets(labels)).max()))
        if objective is None and decoding is None:
            return self._stock_output(labels, inputs)
        results = {}
        with sparse_lookups(self):
            batch, gold = self.read_batch(inputs, labels)
            if objective is not None and gold is not None:
                results = self._structured_losses(batch, gold, objective, self._context(context))
        if decoding is not None:
            settings = dict(decoding)
            k = settings.pop("k", None)
            found, results["truncated"] = Decoding(batch, settings).search(k or 1)
            if k is not None:
                return GeneratorOutput(**results, decoded=found.outputs, log_probs=found.scores, scores=found.ranks)
            results["decoded"] = trim(found.outputs[:, 0])
        return GeneratorOutput(**results)

    def _structured_losses(
        self, batch: ModelBatch, gold: Tensor, objective: Loss, context: Context
    ) -> dict[str, Tensor]:
        batch.check_trainable(gold)
        limits = search_limits(gold, context, self.traits.normalized)
        if not all(context.references or ()):  # a row with no reference is searched as far as `decode` would
            limits = limits.where(lengths(gold) > 0, Decoding(batch, {"max_new_tokens": context.max_new_tokens}).limits)
        space = DecoderSpace(batch, self.traits, limits, context, cuts_short=True)
        space.waiting = gold if isinstance(objective, Mixture) else None
        return self._losses(space, gold, objective, lengths(gold).clamp(min=int(bool(context.references))))

    def _stock_output(self, labels: Tensor | None, inputs: Batch) -> ModelOutput:
        output = self.stock_forward(labels=labels, **inputs)
        if labels is not None and self.options["normalization"] == "global":
            targets = self.step_targets(labels)
            steps = pick_steps(output.logits[targets != PAD], targets, targets[..., None])
            output.loss = self_normalized_likelihood(steps).sum() / lengths(targets).sum().clamp(min=1)
        return output

    @torch.no_grad()
    def k_best(self, k: int, **inputs: object) -> NBest:
        """The `k` best outputs of a beam that is at least that wide. The other arguments are those of `decode`."""
        check_count("k", k)
        inputs, decoding = self._decoding_arguments(inputs)
        output = self(**inputs, decoding={**decoding, "k": k}, return_dict=True)
        return NBest(output.decoded, output.log_probs, output.scores)
