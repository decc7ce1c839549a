"""The scores as `evaluate.Metric` classes. Unlike `evaluate.load`, they need no network."""

from collections import Counter

import datasets
import evaluate

from ..formats.schemes import are_bare_types, as_io, lack_prefixes, resolve_scheme, scheme_name
from . import TASKS
from .counts import figures

_STRING = datasets.Value("string")
_STRINGS = datasets.List(_STRING)


class _OfflineMetric(evaluate.Metric):
    _schemas: tuple[dict[str, object], ...]

    def __init__(self, **kwargs: object) -> None:
        # A cache file is only needed to gather rows from several processes, and two runs would fight over its lock.
        kwargs.setdefault("keep_in_memory", kwargs.get("num_process", 1) == 1)
        super().__init__(**kwargs)

    def _info(self) -> evaluate.MetricInfo:
        features = [datasets.Features(columns) for columns in self._schemas]
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)


class TaggingMetric(_OfflineMetric):
    """Entity F1, precision and recall, as in CoNLL (Tjong Kim Sang 2002), and word accuracy, of lists of tags.

    `compute` takes `scheme=`, or reads it from the tags.

    >>> hs.TaggingMetric().compute(predictions=[["B-PER", "O"]], references=[["B-PER", "B-LOC"]])["recall"]
    0.5
    """

    _schemas = ({"predictions": _STRINGS, "references": _STRINGS},)

    def _compute(
        self, predictions: list[list[str]], references: list[list[str]], scheme: str | None = None
    ) -> dict[str, float]:
        predictions = list(predictions)
        references = list(references)
        counts = Counter(tag for tags in references + predictions for tag in tags)
        scheme = scheme_name(scheme or ("IO" if are_bare_types(counts) else resolve_scheme(counts)))
        score = TASKS["token-classification"].score
        as_written = score(predictions, references, "plain")["accuracy"]  # with no repair, as seqeval counts it
        if scheme == "IO" and lack_prefixes(counts):
            predictions, references = ([[*map(as_io, tags)] for tags in rows] for rows in (predictions, references))
        return figures(score(predictions, references, scheme)) | {"accuracy": as_written}


class TextMetric(_OfflineMetric):
    """BLEU (Papineni et al. 2002), chrF (Popović 2015), edit rate and exact match.

    Each prediction has one reference or a list of them.

    >>> hs.TextMetric().compute(predictions=["a cat", "a dog"], references=["a cat", "a cow"])["exact_match"]
    0.5
    """

    _schemas = ({"predictions": _STRING, "references": _STRINGS}, {"predictions": _STRING, "references": _STRING})

    def _compute(self, predictions: list[str], references: list[str | list[str]]) -> dict[str, float]:
        listed = [[texts] if isinstance(texts, str) else texts for texts in references]
        return figures(TASKS["seq2seq"].score(list(predictions), listed))


class ClassMetric(_OfflineMetric):
    """Accuracy and macro F1 of class labels.

    >>> hs.ClassMetric().compute(predictions=["yes", "no"], references=["yes", "yes"])["accuracy"]
    0.5
    """

    _schemas = ({"predictions": _STRING, "references": _STRING},)

    def _compute(self, predictions: list[str], references: list[str]) -> dict[str, float]:
        return figures(TASKS["text-classification"].score(list(predictions), list(references)))
