"""The scores as `evaluate.Metric` classes. Unlike `evaluate.load`, they need no network."""

from collections import Counter
from typing import Any

import datasets
import evaluate

from ..formats.schemes import are_bare_types, as_io, lack_prefixes, resolve_scheme, scheme_name
from . import TASKS
from .counts import figures

_STRING = datasets.Value("string")
_STRINGS = datasets.List(_STRING)


class _OfflineMetric(evaluate.Metric):
    _schemas: tuple[dict[str, Any], ...]

    def __init__(self, **kwargs: Any) -> None:
        # A cache file is only needed to gather rows from several processes, and two runs would fight over its lock.
        kwargs.setdefault("keep_in_memory", kwargs.get("num_process", 1) == 1)
        super().__init__(**kwargs)

    def _info(self) -> evaluate.MetricInfo:
        features = [datasets.Features(columns) for columns in self._schemas]
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)


class TaggingMetric(_OfflineMetric):
    """Entity F1, precision and recall, and word accuracy. `compute` takes `scheme=`, or reads it from the tags."""

    _schemas = ({"predictions": _STRINGS, "references": _STRINGS},)

    def _compute(
        self, predictions: list[list[str]], references: list[list[str]], scheme: str | None = None
    ) -> dict[str, float]:
        predictions, references = list(predictions), list(references)
        counts = Counter(tag for tags in references + predictions for tag in tags)
        scheme = scheme_name(scheme or ("IO" if are_bare_types(counts) else resolve_scheme(counts)))
        score = TASKS["token-classification"].score
        as_written = score(predictions, references, "plain")["accuracy"]  # with no repair, as seqeval counts it
        if scheme == "IO" and lack_prefixes(counts):
            predictions, references = ([[*map(as_io, tags)] for tags in rows] for rows in (predictions, references))
        return figures(score(predictions, references, scheme)) | {"accuracy": as_written}


class TextMetric(_OfflineMetric):
    """BLEU, chrF, edit rate and exact match, against one reference or a list of them for each prediction."""

    _schemas = ({"predictions": _STRING, "references": _STRINGS}, {"predictions": _STRING, "references": _STRING})

    def _compute(self, predictions: list[str], references: list[Any]) -> dict[str, float]:
        listed = [[texts] if isinstance(texts, str) else texts for texts in references]
        return figures(TASKS["seq2seq"].score(list(predictions), listed))


class ClassMetric(_OfflineMetric):
    """Accuracy and macro F1 of class labels."""

    _schemas = ({"predictions": _STRING, "references": _STRING},)

    def _compute(self, predictions: list[str], references: list[str]) -> dict[str, float]:
        return figures(TASKS["text-classification"].score(list(predictions), list(references)))
