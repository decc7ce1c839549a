"""The span task."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from ...formats.corpus import Corpus
from ...formats.readers.nested import nested_rows, read_nested
from ...formats.schemes import HOLDS, Span
from ...formats.text.conventions import word_splitting
from ...formats.text.resplitting import keeping_texts
from ...formats.trees import as_records
from ...models.words import WordEncoder, word_position
from ..analysis.findings import input_fit
from ..base import Report, lazily
from ..counts import Counts, Scores
from ..words.open_types import ANNOTATED
from ..words.task import WordTask, whole_gold
from . import span_metrics as scores
from .grammar import FLAT, LOSSES, NESTED, TREE, Grammar, chains_of, grammar_of
from .predictor import ChartPredictor
from .unreachable import loss_findings

_SURVEYED_ROWS = 200_000


class SpanClassification(WordTask):
    name, aliases = "span-classification", ("nested-ner", "parsing")
    auto_class = lazily("head:AutoStructuredModelForSpanClassification")
    collator = lazily("collator:SpanCollator")
    pipeline = lazily("torch_pipeline:SpanPipeline")
    read_file, read_dataset = staticmethod(keeping_texts(read_nested)), staticmethod(keeping_texts(nested_rows))
    exporter, exported_pipeline = lazily("exporter:SpanExporter"), lazily("runtime:ExportedSpanFinder")
    predictor = ChartPredictor
    gold_key, noun, hub_name = "spans", "span model", "token-classification"
    example = "The governor of the Bank of England visited Paris."
    pseudo_label_open_types = lazily("open_types:pseudo_label_open_types")

    def label_options(self, splits: dict[str, Corpus], known: list[str], options: dict[str, Any]) -> dict[str, Any]:
        rows = {name: [scores.spans_of(row["spans"]) for row in corpus.rows] for name, corpus in splits.items()}
        types = {span.label for split in rows.values() for spans in split for span in spans}
        if not types:
            raise ValueError("The data marks no spans")
        for kind in (kind for kind in types if kind == "O" or HOLDS in kind):
            raise ValueError(f"A span's type cannot be {kind!r}: O means no span, and {HOLDS!r} joins types.")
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

    def record_conventions(self, model: Any, tokenizer: Any, rows: Iterable[Any]) -> None:
        options, first = model.options, list(islice(rows, _SURVEYED_ROWS))
        options["word_position"] = word_position(tokenizer, first, options["word_position"])
        options["word_splitting"] = word_splitting(first, options["word_splitting"])

    def answer(self, model: Any, tokenizer: Any, ids: list[int]) -> list[dict[str, Any]]:
        return as_records(model.grammar.unlisted(ids))

    def gold_answers(self, corpus: Corpus) -> list[Any]:
        return [whole_gold(row, scores.gold_of(row)) for row in corpus.rows]

    def tallies(self, predicted: Sequence[Any], gold: Sequence[Any], scheme: str) -> list[Counts]:
        """A span counts when its type and both ends are right."""
        return [scores.tally(*pair) for pair in zip(predicted, gold, strict=True)]

    def summary(self, tally: Counts, scheme: str) -> Scores:
        return scores.summary(tally)

    def compared_metrics(self, scheme: str) -> dict[str, float]:
        """In `compare`, only a treebank's corpus has a scheme."""
        return dict.fromkeys(["f1", "inner_f1", "exact_match", *([] if scheme == "plain" else ["bracket_f1"])], 100)

    def spans_of(self, answer: Any, scheme: str) -> list[Span]:
        return scores.spans_of(answer)

    def only_types(self, answer: Any, types: Collection[str]) -> Any:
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

    def check_fit(self, corpus: Corpus, model: Any, tokenizer: Any) -> Report:
        rows, encoder = [row["tokens"] for row in corpus.rows], WordEncoder(tokenizer)
        lengths = [len(encoder(words)["input_ids"]) for words in rows]
        report = input_fit(corpus, rows, tokenizer, lengths, model.window, "which are read in overlapping windows")
        return report | _losses(corpus, model.grammar, LOSSES)


def _losses(corpus: Corpus, grammar: Grammar, causes: Iterable[str]) -> Report:
    fits = [grammar.fit(scores.spans_of(row["spans"]), len(row["tokens"])) for row in corpus.rows]
    return loss_findings(corpus, fits, causes)
