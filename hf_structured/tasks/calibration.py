"""From a span's probability under the model to the share of such spans that are right, as a dev file shows it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..formats.schemes import Span

FLOOR = 1e-6  # a span that the model finds less probable is never considered
BINS = 10
_EDGE = 1e-12  # nearer to 0 or 1, a probability is mostly rounding
_LEAST_SLOPE = 0.01


@dataclass(frozen=True)
class Calibration:
    """score = σ(low · log p − high · log(1 − p) + shift + shifts[type]), which by default is p.

    It rises with p, so spans of one type keep their order. `threshold` is the operating point, if one was chosen.
    """

    low: float = 1.0
    high: float = 1.0
    shift: float = 0.0
    shifts: Mapping[str, float] = field(default_factory=dict)
    threshold: float | None = None

    @classmethod
    def of(cls, model: Any) -> "Calibration":
        return cls(**model.options.get("calibration") or {})

    def score(self, label: str, probability: float) -> float:
        if (self.low, self.high, self.shift) == (1, 1, 0) and not self.shifts:
            return probability
        p = min(max(probability, _EDGE), 1 - _EDGE)
        odds = self.low * math.log(p) - self.high * math.log1p(-p) + self.shift + self.shifts.get(label, 0.0)
        return 1 / (1 + math.exp(min(-odds, 700)))

    def scores(self, probabilities: Mapping[Span, float]) -> dict[Span, float]:
        return {span: self.score(span.label, probability) for span, probability in probabilities.items()}

    def floor(self, threshold: float) -> float:
        """A probability below which no span scores above `threshold`."""
        easiest, floor = max([*self.shifts, "\0"], key=lambda label: self.shifts.get(label, 0.0)), 0.5
        while floor > FLOOR and self.score(easiest, floor) > threshold:
            floor /= 2
        return max(floor, FLOOR)

    @classmethod
    def fitted(cls, labels: Sequence[str], probabilities: Sequence[float], right: Sequence[bool]) -> "Calibration":
        """Logistic regression by Newton's method. Normal priors keep a small file from moving it far.

        They are centred on no change, with a deviation of 1 for a type's shift and of 3 for the rest.
        """
        types, kinds = np.unique(labels, return_inverse=True)
        p, wanted = np.clip(probabilities, _EDGE, 1 - _EDGE), np.array(right, float)
        features = np.zeros((len(p), 3 + len(types)))
        features[:, :3] = np.column_stack([np.log(p), -np.log1p(-p), np.ones_like(p)])
        features[np.arange(len(p)), 3 + kinds] = 1
        centre = np.array([1.0, 1.0, 0.0, *[0.0] * len(types)])
        strength = np.array([1 / 9] * 3 + [1.0] * len(types))
        while True:
            weights = _newton(features, wanted, centre, strength)
            if (flat := weights[:2] < _LEAST_SLOPE / 2).any():  # pinned, so that the score still rises with p
                centre[:2][flat], strength[:2][flat] = _LEAST_SLOPE, 1e12
            else:
                low, high, shift, *shifts = weights.tolist()
                return cls(low, high, shift, dict(zip(types.tolist(), shifts, strict=True)))


def _newton(features: np.ndarray, wanted: np.ndarray, centre: np.ndarray, strength: np.ndarray) -> np.ndarray:
    def loss(weights: np.ndarray) -> float:
        odds = features @ weights
        return (np.logaddexp(0, odds) - wanted * odds).sum() + strength @ (weights - centre) ** 2 / 2

    weights = centre.copy()
    for _ in range(100):
        predicted = np.exp(-np.logaddexp(0, -features @ weights))
        curvature = (features.T * (predicted * (1 - predicted))) @ features + np.diag(strength)
        step = np.linalg.solve(curvature, features.T @ (predicted - wanted) + strength * (weights - centre))
        before = loss(weights)
        while loss(weights - step) > before:
            step /= 2
        weights -= step
        if np.abs(step).max() < 1e-6:
            break
    return weights


def reliability(scores: Sequence[float], right: Sequence[bool]) -> dict[str, Any]:
    """The predictions in bins of equal width, and the mean gap between a bin's score and its share that is right."""
    bins = np.minimum((np.array(scores, float) * BINS).astype(int), BINS - 1)
    counts, summed, hits = (np.bincount(bins, weights, BINS) for weights in (None, scores, np.array(right, float)))
    return {
        "reliability": [
            {"score": float(summed[at] / count), "precision": float(hits[at] / count), "count": int(count)}
            for at, count in enumerate(counts)
            if count
        ],
        "calibration_error": float(np.abs(summed - hits).sum() / max(len(scores), 1)),
    }
