"""Token classification with a linear-chain CRF over words."""

import logging
from functools import lru_cache
from typing import ClassVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, initialization
from transformers.modeling_outputs import TokenClassifierOutput

from ...formats.schemes import legal_moves, resolve_scheme
from ...formats.text.word_breaks import PUNCTUATION
from ...models.auto import AutoHead
from ...models.head import Batch, Options
from ...models.words import FIRST_TEXT_PIECE, SPACE_MARKS
from ...spaces.chain.crf import CRF
from ...spaces.chain.recursions import Moves
from ...spaces.chain.space import LinearChain
from ...spaces.context import Context, Traits
from ...spaces.outputs import PAD
from ..words.head import WordHead
from .gold import agreeing_tags, drift, require_paths, token_losses, with_gold
from .limits import check_tags
from .presets import PRESETS

logger = logging.getLogger(__name__)


@lru_cache(maxsize=16)
def _penalties(labels: tuple[str, ...], scheme: str, device: torch.device) -> tuple[Tensor, ...]:
    """0 for the scheme's legal transitions, starts and ends, and -inf for the others."""
    with torch.inference_mode(False):  # cached, so they must stay usable in training
        return tuple(torch.tensor(legal, device=device).float().log() for legal in legal_moves(labels, scheme))


class TaggerHead(WordHead[LinearChain]):
    """The backbone's logits are the emissions, read at one position for each word.

    `word_mask` `[batch, length]` marks those positions; without it, they are where `labels` is not -100.
    `allowed_tags`, boolean `[batch, length, tags]`, gives partial labels in training and pins tags in `decode`.
    `teacher_logits`, of that shape, are logits from which the loss lets it not drift far; NaN leaves one free.
    `token_loss_weight` gives that share of the loss to each word's own cross-entropy, so that the logits serve alone.
    """

    task = "token-classification"
    head_name = "tagger"
    our_auto = "hf_structured.AutoStructuredModelForTokenClassification"
    presets = PRESETS
    defaults: ClassVar[Options] = {"scheme": None, **WordHead.defaults}
    extra_inputs = ("word_mask", "allowed_tags", "teacher_logits")
    own_modules = ("crf",)
    decoding_options = ("allowed_tags",)
    allowed_input = "allowed_tags"
    loss_inputs = ("teacher_logits", "token_loss_weight")
    logits_axes = "[batch, length, tags]"

    def __init__(self, config: PreTrainedConfig, *args: object, **kwargs: object) -> None:
        check_tags(config.num_labels)
        super().__init__(config, *args, **kwargs)
        self.crf = CRF(config.num_labels)
        self.options["scheme"] = resolve_scheme(self.labels, self.options["scheme"])
        self._scheme_labels = self.labels

    @classmethod
    def upgraded(cls, options: Options) -> Options:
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
    def traits(self) -> Traits:
        return Traits("tagger", len(self.labels), True, labels=self.labels, scheme=self.scheme, presets=self.presets)

    def score_words(self, word_mask: Tensor | None, inputs: Batch) -> TokenClassifierOutput:
        return self.read_long_rows(inputs)

    def marked_words(self, word_mask: Tensor | None, labels: Tensor | None) -> Tensor:
        if word_mask is not None:
            return word_mask.bool()
        if labels is None:
            raise ValueError("Without labels, the tagger needs word_mask: true at the first token of each word")
        return labels != PAD

    def count_gold(self, inputs: Batch) -> Tensor:
        return self.marked_words(inputs.get("word_mask"), inputs.get("labels")).sum(1)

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

    space = chain

    def moves(self) -> Moves:
        """The CRF's scores for NumPy, with the scheme's constraints in them."""
        no_words = self.crf.start.new_empty(0, 0, len(self.labels))
        chain = self.chain(no_words, no_words[..., 0])
        return Moves(*(scores.numpy(force=True) for scores in (chain.transitions, chain.start, chain.end)))

    def agreeing(self, space: LinearChain, labels: Tensor, allowed: Tensor) -> Tensor:
        return agreeing_tags(space, space.prepare(labels), allowed)

    def with_gold(
        self, space: LinearChain, labels: Tensor | None, allowed: Tensor | None
    ) -> tuple[LinearChain, Tensor]:
        return with_gold(space, labels, allowed)

    def with_further_terms(
        self, losses: Tensor, labelled: LinearChain, gold: Tensor, inputs: Batch, terms: Batch
    ) -> Tensor:
        if weight := terms["token_loss_weight"]:
            logits = self._at_first_pieces(labelled, inputs.get("input_ids"))
            losses = (1 - weight) * losses + weight * token_losses(logits, labelled, gold)
        if terms["teacher_logits"] is not None:
            losses = losses + drift(labelled, terms["teacher_logits"])
        return losses

    def best_output(self, space: LinearChain, is_pinned: bool) -> Tensor:
        paths = space.argmax()
        if is_pinned:
            require_paths(paths, space)
        return paths

    def _at_first_pieces(self, chain: LinearChain, input_ids: Tensor | None) -> Tensor:
        """The logits that a stock pipeline reads for each word: its first piece's, even a bare space mark's."""
        tokenizer = chain.context.tokenizer
        if tokenizer is None or input_ids is None or self.options["word_position"] != FIRST_TEXT_PIECE:
            return chain.emissions
        marks = set(tokenizer.convert_tokens_to_ids(list(SPACE_MARKS))) - {None, tokenizer.unk_token_id}
        is_mark = torch.isin(input_ids, input_ids.new_tensor([*marks])) & ~chain.mask
        return chain.emissions.roll(1, 1).where(is_mark.roll(1, 1)[..., None], chain.emissions)


class AutoStructuredModelForTokenClassification(AutoHead):
    """A tagger: a backbone with a linear-chain CRF over words (Lafferty, McCallum and Pereira 2001).

    It learns p(tags | words) ∝ exp(Σₜ logits[t, tagₜ] + transitions[tagₜ₋₁, tagₜ]), over the sequences that are legal
    in its scheme. `forward` gives the logits `[batch, length, tags]`. `decode` gives the best tags `[batch, length]`,
    with -100 off the words. Options: `scheme`, `window`, `word_position`, `word_splitting`, `context_words`.

    >>> from transformers import BertConfig
    >>> config = BertConfig(vocab_size=9, hidden_size=12, num_hidden_layers=1)
    >>> model = hs.AutoStructuredModelForTokenClassification.from_config(config, id2label=["O", "B-PER", "I-PER"])
    >>> model.scheme, model(input_ids=torch.tensor([[1, 5, 6, 2]])).logits.shape
    ('IOB2', torch.Size([1, 4, 3]))
    """

    heads = (TaggerHead,)
