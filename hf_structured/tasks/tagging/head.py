"""Token classification with a linear-chain CRF over words."""

import logging
from functools import lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import initialization
from transformers.modeling_outputs import TokenClassifierOutput

from ...formats.schemes import legal_moves, resolve_scheme
from ...formats.text.word_breaks import PUNCTUATION, splitting_of, word_offsets
from ...messages import check_count, unknown
from ...models.auto import AutoHead
from ...models.head import Head, StructuredOutput
from ...models.sharding import is_sharded
from ...models.windows import check_window, native_window, windowed_logits
from ...models.words import FIRST_TEXT_PIECE, POSITIONS, SPACE_MARKS
from ...objectives.base import Loss
from ...spaces.chain.crf import CRF
from ...spaces.chain.space import LinearChain
from ...spaces.context import Context, Traits
from ...spaces.outputs import PAD
from .gold import checked_shape, drift, require_paths, token_losses, with_gold
from .limits import check_tags
from .presets import PRESETS

logger = logging.getLogger(__name__)


@lru_cache(maxsize=16)
def _penalties(labels: tuple[str, ...], scheme: str, device: torch.device) -> tuple[Tensor, ...]:
    """0 for the scheme's legal transitions, starts and ends, and -inf for the others."""
    with torch.inference_mode(False):  # cached, so they must stay usable in training
        return tuple(torch.tensor(legal, device=device).float().log() for legal in legal_moves(labels, scheme))


class TaggerHead(Head):
    """The backbone's logits are the emissions, read at one position for each word.

    `word_mask` `[batch, length]` marks those positions; without it, they are where `labels` is not -100.
    `allowed_tags`, boolean `[batch, length, tags]`, gives partial labels in training and pins tags in `decode`.
    `teacher_logits`, of that shape, are logits from which the loss lets it not drift far; NaN leaves one free.
    `token_loss_weight` gives that share of the loss to each word's own cross-entropy, so that the logits serve alone.
    """

    task = "token-classification"
    head_name = "tagger"
    stock_auto = "AutoModelForTokenClassification"
    our_auto = "hf_structured.AutoStructuredModelForTokenClassification"
    presets = PRESETS
    defaults: ClassVar[dict[str, Any]] = {
        "scheme": None,
        "window": None,
        "word_position": None,
        "word_splitting": None,
        "context_words": None,
        "row_size": None,
    }
    extra_inputs = ("word_mask", "allowed_tags", "teacher_logits")
    own_modules = ("crf",)
    decoding_options = ("allowed_tags",)

    def __init__(self, config: Any, *args: Any, **kwargs: Any) -> None:
        check_tags(config.num_labels)
        super().__init__(config, *args, **kwargs)
        self.crf = CRF(config.num_labels)
        self._keep_in_fp32_modules_strict |= {"crf"}
        self.options["scheme"] = resolve_scheme(self.labels, self.options["scheme"])
        self._scheme_labels = self.labels
        check_window(self, self.window)
        if self.options["context_words"] not in (None, 0):
            check_count("context_words", self.options["context_words"])
        if self.options["word_position"] not in (None, *POSITIONS):
            raise unknown("word_position", self.options["word_position"], POSITIONS)
        word_offsets("", splitting_of(self.options["word_splitting"]))  # refuses a wrong one now

    @classmethod
    def upgraded(cls, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("format_version") == 1 and "training" in options:
            options = {"word_position": FIRST_TEXT_PIECE, "word_splitting": PUNCTUATION._asdict(), **options}
        return super().upgraded(options)

    @classmethod
    def opened_by_stock_class(cls) -> None:
        logger.warning(
            "This tagger comes with its CRF, which model.decode and hf_structured.pipeline use. "
            "An argmax over its logits, as in transformers.pipeline, does not."
        )

    def adopt_stock_weights(self, device: torch.device) -> None:
        self.crf = CRF(self.config.num_labels).to(device)  # all zero: only the constraints act

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, CRF):
            for parameter in module.parameters():
                initialization.zeros_(parameter)
        else:
            super()._init_weights(module)

    @property
    def scheme(self) -> str:
        if self.labels != self._scheme_labels:  # scripts often name the labels after loading
            self.options["scheme"], self._scheme_labels = resolve_scheme(self.labels), self.labels
        return self.options["scheme"]

    @property
    def window(self) -> int:
        """Rows with more tokens than this are read in overlapping windows."""
        return self.options["window"] or native_window(self)

    @property
    def traits(self) -> Traits:
        return Traits("tagger", len(self.labels), True, labels=self.labels, scheme=self.scheme, presets=self.presets)

    def count_gold(self, inputs: dict[str, Any]) -> Tensor:
        return _words(inputs.get("word_mask"), inputs.get("labels")).sum(1)

    def chain(self, logits: Tensor, word_mask: Tensor, context: Context | None = None) -> LinearChain:
        """The distribution over legal tag sequences, given `forward`'s logits."""
        context = self._context(context)
        chain = self.crf(logits, word_mask)
        if context.scheme != "plain":
            transitions, start, end = _penalties(context.labels, context.scheme, logits.device)
            chain.transitions = chain.transitions + transitions
            chain.start, chain.end = chain.start + start, chain.end + end
        chain.context = context
        return chain

    def _emissions(self, inputs: dict[str, Any]) -> Any:
        tokens = inputs["input_ids"] if inputs.get("input_ids") is not None else inputs.get("inputs_embeds")
        if tokens is None or tokens.shape[1] <= self.window:
            return self.stock_forward(**inputs)
        return TokenClassifierOutput(logits=windowed_logits(self.stock_forward, inputs, self.window, is_sharded(self)))

    def _at_first_pieces(self, chain: LinearChain, input_ids: Tensor | None) -> Tensor:
        """The logits that a stock pipeline reads for each word: its first piece's, even a bare space mark's."""
        tokenizer = chain.context.tokenizer
        if tokenizer is None or input_ids is None or self.options["word_position"] != FIRST_TEXT_PIECE:
            return chain.emissions
        marks = set(tokenizer.convert_tokens_to_ids(list(SPACE_MARKS))) - {None, tokenizer.unk_token_id}
        is_mark = torch.isin(input_ids, input_ids.new_tensor([*marks])) & ~chain.mask
        return chain.emissions.roll(1, 1).where(is_mark.roll(1, 1)[..., None], chain.emissions)

    def forward(
        self,
        labels: Tensor | None = None,
        word_mask: Tensor | None = None,
        allowed_tags: Tensor | None = None,
        objective: Loss | None = None,
        context: Context | None = None,
        decoding: dict[str, Any] | None = None,
        teacher_logits: Tensor | None = None,
        token_loss_weight: float = 0.0,
        **inputs: Any,
    ) -> Any:
        output = self._emissions(inputs)
        has_gold = labels is not None or allowed_tags is not None
        if not has_gold and decoding is None:
            return output
        chain = self.chain(output.logits, _words(word_mask, labels), context)
        results = {}
        if has_gold and (objective is not None or decoding is None):
            labelled, gold = with_gold(chain, labels, allowed_tags)
            losses = self._losses(labelled, gold, objective, chain.mask.sum(1))["losses"]
            if token_loss_weight:
                logits = self._at_first_pieces(chain, inputs.get("input_ids"))
                losses = (1 - token_loss_weight) * losses + token_loss_weight * token_losses(logits, labelled, gold)
            if teacher_logits is not None:
                losses = losses + drift(chain, teacher_logits)
            results = {"loss": losses.sum() / chain.mask.sum().clamp(min=1), "losses": losses}
            if objective is None:
                return type(output)(loss=results["loss"], **output)
        if decoding is not None:
            pins = decoding.get("allowed_tags")
            results["decoded"] = (chain if pins is None else chain.restricted(checked_shape(chain, pins))).argmax()
            if pins is not None:
                require_paths(results["decoded"], chain)
        return StructuredOutput(**results)


class AutoStructuredModelForTokenClassification(AutoHead):
    """A tagger with a linear-chain CRF over words. Options: `scheme`, `window`, `word_position`, `word_splitting`."""

    heads = (TaggerHead,)


def _words(word_mask: Tensor | None, labels: Tensor | None) -> Tensor:
    if word_mask is not None:
        return word_mask.bool()
    if labels is None:
        raise ValueError("Without labels, the tagger needs word_mask: true at the first token of each word")
    return labels != PAD
