"""The span task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ...formats.corpus import Corpus
from ...formats.readers.nested import read_nested
from ...formats.schemes import HOLDS, Span
from ...formats.text.resplitting import keeping_texts
from ...formats.trees import as_records
from ..base import Answer, Report, lazily
from ..counts import Counts, Scores
from ..words.open_types import ANNOTATED
from ..words.task import WordTask, whole_gold
from . import span_metrics as scores
from .grammar import FLAT, LOSSES, NESTED, TREE, Grammar, chains_of, grammar_of, loss_findings
from .predictor import ChartPredictor

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from ...models.head import Head, Options


class SpanClassification(WordTask):
    name, aliases = "span-classification", ("nested-ner", "parsing")
    auto_class = lazily("head:AutoStructuredModelForSpanClassification")
    collator = lazily("collator:SpanCollator")
    pipeline = lazily("torch_pipeline:SpanPipeline")
    read_file = read_dataset = staticmethod(keeping_texts(read_nested))
    exporter, exported_pipeline = lazily("exporter:SpanExporter"), lazily("pipeline:ExportedSpanFinder")
    predictor = ChartPredictor
    gold_key, noun, hub_name = "spans", "span model", "token-classification"
    example = "The governor of the Bank of England visited Paris."

    def label_options(self, splits: dict[str, Corpus], known: list[str], options: Options) -> Options:
        rows = {name: [scores.spans_of(row["spans"]) for row in corpus.rows] for name, corpus in splits.items()}
        types = {span.label for split in rows.values() for spans in split for span in spans}
        if not types:
            raise ValueError("The data marks no spans")
        if wrong := sorted(kind for kind in types if kind == "O" or HOLDS in kind):
            raise ValueError(f"A span's type cannot be {wrong[0]!r}: O means no span, and {HOLDS!r} joins types.")
        lengths = [len(row["tokens"]) for row in splits["train"].rows]
        is_tree = all(spans and spans[0][1:] == (0, n) for spans, n in zip(rows["train"], lengths, strict=True))
        structure = options.get("structure") or (TREE if is_tree else NESTED)
        # Only training teaches which types stand on the same words; the other splits add the types that it lacks.
        chains = {chain for spans in rows["train"] for chain in chains_of(spans).values()}
        if structure == FLAT:
            chains = {chain[:1] for chain in chains}
        chains |= {(kind,) for kind in types.difference(*chains)}
        labels = sorted(HOLDS.join(chain) for chain in chains)
        grammar_of(["O", *labels], {})  # refuses too many, before the weights load
        if {*labels} <= {*known[1:]}:
            return {}
        if ANNOTATED in splits["train"].rows[0] and known[0] == "O":  # only the labels change
            return {"id2label": [*known, *(label for label in labels if label not in known)]}
        tops = {spans[0].label for split in rows.values() for spans in split if spans}
        stay_on_top = structure == TREE and not any(s.label in tops for spans in rows["train"] for s in spans[1:])
        roots = options.get("roots", sorted(tops) if stay_on_top else None)
        return {"id2label": ["O", *labels], "structure": structure, "roots": roots}

    def answer(self, model: Head, tokenizer: PreTrainedTokenizerBase, ids: list[int]) -> Answer:
        return as_records(model.grammar.unlisted(ids))

    def gold_answers(self, corpus: Corpus) -> list[Answer]:
        return [whole_gold(row, scores.gold_of(row)) for row in corpus.rows]

    def tallies(self, predicted: Sequence[Answer], gold: Sequence[Answer], scheme: str) -> list[Counts]:
        """A span counts when its type and both ends are right."""
        return [scores.row_counts(*pair) for pair in zip(predicted, gold, strict=True)]

    def summary(self, counts: Counts, scheme: str) -> Scores:
        return scores.summary(counts)

    def compared_metrics(self, scheme: str) -> dict[str, float]:
        """In `compare`, only a treebank's corpus has a scheme."""
        return dict.fromkeys(["f1", "inner_f1", "exact_match", *([] if scheme == "plain" else ["bracket_f1"])], 100)

    def spans_of(self, answer: Answer, scheme: str) -> list[Span]:
        return scores.spans_of(answer)

    def only_types(self, answer: Answer, types: Collection[str]) -> Answer:
        kept = as_records(span for span in scores.spans_of(answer) if span.label in types)
        return {**answer, "spans": kept} if isinstance(answer, Mapping) else kept

    def describe(self, corpus: Corpus) -> Report:
        rows = [scores.spans_of(row["spans"]) for row in corpus.rows]
        labels = Counter(span.label for spans in rows for span in spans)
        return {
            "spans": labels.total(),
            "inner_spans": sum(len(scores.inner_spans(spans)) for spans in rows),
            "widest_span": max((span.end - span.start for spans in rows for span in spans), default=0),
            "labels": dict(labels.most_common()),
        } | _losses(corpus, grammar_of(["O", *labels], {}), ["crossing"])

    def check_fit(self, corpus: Corpus, model: Head, tokenizer: PreTrainedTokenizerBase) -> Report:
        return super().check_fit(corpus, model, tokenizer) | _losses(corpus, model.grammar, LOSSES)


def _losses(corpus: Corpus, grammar: Grammar, causes: Iterable[str]) -> Report:
    fits = [grammar.fit(scores.spans_of(row["spans"]), len(row["tokens"])) for row in corpus.rows]
    return loss_findings(corpus, fits, causes)
