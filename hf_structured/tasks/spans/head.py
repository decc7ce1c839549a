"""Span classification with a chart over words."""

from functools import lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import initialization
from transformers.modeling_outputs import TokenClassifierOutput

from ...formats.schemes import CHART
from ...formats.text.word_breaks import splitting_of, word_offsets
from ...messages import unknown
from ...models.auto import AutoHead
from ...models.head import Head, StructuredOutput
from ...models.sharding import is_sharded
from ...models.windows import check_window, native_window, windowed_logits
from ...models.words import POSITIONS
from ...objectives.base import Loss
from ...spaces.chart.reference import fits
from ...spaces.chart.space import PartiallyLabelledChart, SpanChart
from ...spaces.context import Context, Traits
from ...spaces.outputs import PAD
from .grammar import TREE, Grammar, grammar_of
from .presets import PRESETS
from .scorer import Rules, SpanScorer


@lru_cache(maxsize=16)
def _penalties(grammar: Grammar, device: torch.device) -> tuple[Tensor, ...]:
    """0 for the legal rules and roots, and -inf for the others."""
    with torch.inference_mode(False):  # cached, so they must stay usable in training
        return tuple(torch.tensor(ok, device=device).float().log() for ok in (grammar.allowed, grammar.may_be_root))


class SpanHead(Head):
    """Scores each span of the words that `word_mask` `[batch, length]` marks. Label 0 is "no span".

    The logits are `[batch, words, width, labels]`, as `SpanChart` takes them. `labels` is an output of that chart, or
    `[batch, spans]` as `decode` gives it: the labels of the spans that fit, by start and then by width.
    `allowed_spans`, boolean and shaped as the logits, gives partial labels in training and pins spans in `decode`.
    """

    task = "span-classification"
    head_name = "span_chart"
    stock_auto = "AutoModelForTokenClassification"
    our_auto = "hf_structured.AutoStructuredModelForSpanClassification"
    presets = PRESETS
    defaults: ClassVar[dict[str, Any]] = dict.fromkeys(
        ("structure", "max_width", "roots", "window", "word_position", "word_splitting")
    )
    extra_inputs = ("word_mask", "allowed_spans")
    own_modules = ("crf", "span_scorer")
    decoding_options = ("allowed_spans",)

    def __init__(self, config: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)
        self.crf = Rules(config.num_labels)
        self.span_scorer = SpanScorer(config.get_text_config().hidden_size, config.num_labels)
        self._keep_in_fp32_modules_strict |= {"crf"}
        self.options["structure"] = self.grammar.structure
        check_window(self, self.window)
        word_offsets("", splitting_of(self.options["word_splitting"]))  # refuses a wrong one now
        if self.options["word_position"] not in (None, *POSITIONS):
            raise unknown("word_position", self.options["word_position"], POSITIONS)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, Rules | SpanScorer):
            for parameter in module.parameters(recurse=False):
                initialization.zeros_(parameter)
        elif (scorer := self._modules.get("span_scorer")) and module in (scorer.edges, scorer.widths):
            # A backbone's own method may know no plain layer, as T5's does not.
            initialization.normal_(module.weight, std=1.0 if module is scorer.edges else 0.1)
            if module is scorer.edges:
                initialization.zeros_(module.bias)
        else:
            super()._init_weights(module)

    @property
    def grammar(self) -> Grammar:
        return grammar_of(self.labels, self.options)

    @property
    def window(self) -> int:
        """Rows with more tokens than this are read in overlapping windows."""
        return self.options["window"] or native_window(self)

    @property
    def traits(self) -> Traits:
        labels = ("O", *self.labels[1:])
        return Traits(
            "span chart", len(labels), True, stepwise=False, labels=labels, scheme=CHART, presets=self.presets
        )

    def count_gold(self, inputs: dict[str, Any]) -> Tensor:
        counts, labels = _lengths(inputs.get("word_mask")), inputs.get("labels")
        return counts if labels is None else counts * (labels != PAD).flatten(1).any(1)

    def rules(self) -> Tensor:
        """`[labels, labels]`, with the grammar's constraints in them."""
        return self.crf(_penalties(self.grammar, self.device)[0])

    def chart(self, logits: Tensor, lengths: Tensor, context: Context | None = None) -> SpanChart:
        """The distribution over legal sets of spans, given `forward`'s logits and each row's number of words."""
        grammar, lengths = self.grammar, lengths.to(logits.device)
        rooted = grammar.is_rooted(lengths) & (lengths > 0)
        if grammar.structure == TREE:
            rows = rooted.nonzero()[:, 0]
            roots = rows, torch.zeros_like(rows), lengths[rows] - 1
            logits = logits.index_put(roots, _penalties(grammar, logits.device)[1], accumulate=True)
        mask = torch.arange(logits.shape[1], device=logits.device) < lengths[:, None]
        chart = SpanChart(logits, self.rules().to(logits.device), mask, rooted)
        chart.context = self._context(context)
        return chart

    def _read(self, **inputs: Any) -> Any:
        """Each token's label logits and last state, side by side."""
        output = self.stock_forward(**inputs | {"output_hidden_states": True})
        return TokenClassifierOutput(logits=torch.cat([output.logits, output.hidden_states[-1]], -1))

    def span_scores(self, word_mask: Tensor, words: int, width: int, **inputs: Any) -> Tensor:
        """`[batch, words, width, labels]`, for at least as many `words` as any row has. It can be traced."""
        tokens = inputs["input_ids"] if inputs.get("input_ids") is not None else inputs["inputs_embeds"]
        if torch.compiler.is_exporting() or tokens.shape[1] <= self.window:
            features = self._read(**inputs).logits
        else:
            features = windowed_logits(self._read, inputs, self.window, is_sharded(self))
        word_mask = word_mask.bool()
        rows, columns = word_mask.nonzero().unbind(1)
        places = rows, word_mask.cumsum(1)[rows, columns] - 1
        packed = features.new_zeros(len(features), words, features.shape[2]).index_put(places, features[rows, columns])
        labels = self.config.num_labels
        return self.span_scorer(packed[..., labels:], packed[..., :labels], word_mask.sum(1), width)

    def forward(
        self,
        labels: Tensor | None = None,
        word_mask: Tensor | None = None,
        allowed_spans: Tensor | None = None,
        objective: Loss | None = None,
        context: Context | None = None,
        decoding: dict[str, Any] | None = None,
        **inputs: Any,
    ) -> Any:
        lengths = _lengths(word_mask)
        words = int(lengths.max())
        logits = self.span_scores(word_mask, words, self.grammar.width(words), **inputs)  # type: ignore[arg-type]
        results = {}
        if (labels is not None or allowed_spans is not None) and (objective is not None or decoding is None):
            counts = self.count_gold({"word_mask": word_mask, "labels": labels})
            chart, gold = self.chart(logits, counts, context), _gold(labels, fits(counts, *logits.shape[1:3]))
            if allowed_spans is not None:
                chart = PartiallyLabelledChart(chart, _checked(allowed_spans, logits))
            results = self._losses(chart.flat(), chart.prepare(gold), objective, counts)
        if objective is None and decoding is None:
            return TokenClassifierOutput(loss=results.get("loss"), logits=logits)
        if decoding is not None:
            chart, pins = self.chart(logits, lengths), decoding.get("allowed_spans")
            best = (chart if pins is None else chart.restricted(_checked(pins, logits))).argmax()
            if (blocked := (best == PAD).flatten(1).all(1) & (lengths > 0)).any():
                raise ValueError(f"In row {int(blocked.nonzero()[0])} of the batch, no set of spans is legal")
            listed = [row[row != PAD] for row in best]
            results["decoded"] = nn.utils.rnn.pad_sequence(listed, batch_first=True, padding_value=PAD)
        return StructuredOutput(**results)


class AutoStructuredModelForSpanClassification(AutoHead):
    """Spans that may nest, on a chart over words. Options: `structure`, `max_width`, `roots`, `window`."""

    heads = (SpanHead,)


def _lengths(word_mask: Tensor | None) -> Tensor:
    if word_mask is None:
        raise ValueError("A span model needs word_mask: true at the first token of each word")
    return word_mask.bool().sum(1)


def _checked(allowed_spans: Tensor, logits: Tensor) -> Tensor:
    if allowed_spans.shape != logits.shape:
        raise ValueError(
            f"allowed_spans must be [batch, words, width, labels] = {list(logits.shape)}, "
            f"not {list(allowed_spans.shape)}"
        )
    return allowed_spans.bool()


def _gold(labels: Tensor | None, fitting: Tensor) -> Tensor:
    """`labels` as an output of the chart."""
    gold = torch.where(fitting, 0, PAD)
    if labels is None:
        return gold
    given, needed = (labels != PAD).flatten(1).sum(1), fitting.sum((1, 2))
    if (given != needed).any():
        row = int((given != needed).nonzero()[0])
        raise ValueError(
            f"Row {row} of the batch needs a label for each of its {int(needed[row])} spans, not {int(given[row])}. "
            "Give the trainer rows of 'tokens' and 'spans', as load_spans does."
        )
    return gold.masked_scatter(fitting, labels[labels != PAD].long())
