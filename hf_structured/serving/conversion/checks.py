"""An export is held to its model's scores and answers, on rows of many lengths."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from onnxruntime import InferenceSession

from ...models.windows import MIN_WINDOW
from ...tasks.export.exporter import Exporter
from ...tasks.export.window_graph import WINDOWS
from ..folder import MODEL, SCORES, network_file
from ..onnx_model import open_session

TOLERANCE = 1e-3  # of a score, as a share of the largest
MOST_CHECKED = 2048  # tokens: plain attention takes gigabytes on longer rows, for which the trace's bounds vouch
_ROUNDING = 20  # times the error on short rows
_LEAST_SCALE = 1e-3
UNWRITTEN = "Nothing was written."


class _Case(NamedTuple):
    inputs: dict[str, np.ndarray]
    scores: np.ndarray
    read: Callable[[np.ndarray], np.ndarray]  # those of the scores that mean anything


@torch.no_grad()
def expected_scores(exporter: Exporter) -> list[_Case]:
    """The model's, on padded batches from the window's length down, halved each time.

    One short row turns BigBird's sparse attention off for good. So the longest comes first, and a twin reads them.
    """
    twin = copy.deepcopy(exporter.model, {id(weight): weight for weight in exporter.model.parameters()})
    exporter = type(exporter)(twin, exporter.tokenizer)
    lengths = [min(exporter.model.window, MOST_CHECKED)]
    while lengths[-1] > 3:
        lengths.append(lengths[-1] // 2 + 1)
    cases, names = [], exporter.networks()[SCORES].inputs
    for length in lengths:
        batch = exporter.batch([length, length // 3 + 2] if length > 3 else [length])
        inputs = {name: batch[name] for name in names}
        scores = exporter.scores(*map(torch.from_numpy, inputs.values())).numpy()
        cases.append(_Case(inputs, scores, partial(exporter.read, batch=batch)))
    return cases


def score_differences(cases: list[_Case], draft: Path) -> dict[int, float]:
    """By length: the largest error of a score, as a share of the largest score."""
    session, differences = open_session(draft / network_file(SCORES)), {}
    for case in cases:
        expected, found = case.read(case.scores), case.read(_run(session, case.inputs)[0])
        error = np.abs(found - expected).max() / max(_LEAST_SCALE, np.abs(expected).max())
        if not np.isfinite(error):
            raise FloatingPointError(f"The model's scores are not finite. Check its weights. {UNWRITTEN}")
        differences[case.inputs["input_ids"].shape[1]] = float(error)
    return differences


def check_trace(longest: float, window: int) -> None:
    """Refuse a trace that ends short of the window, at a length that no check would reach."""
    if MOST_CHECKED <= longest < window:
        raise ValueError(f"The model computes in another way past {longest:.0f} tokens. {_advice(int(longest))}")


def check_scores(differences: dict[int, float], longest: float) -> None:
    """Past `longest` the model runs other code than was traced, so there only rounding is forgiven."""
    rounding = _ROUNDING * max(error for length, error in differences.items() if length <= longest)
    limits = {length: TOLERANCE if length <= longest else min(rounding, TOLERANCE) for length in differences}
    if not (wrong := [length for length, error in differences.items() if error > limits[length]]):
        return
    first = min(wrong)
    right = longest if longest < first else max((length for length in differences if length < first), default=0)
    raise ValueError(
        f"The export's scores are {differences[first]:.2g} off the model's on a row of {first} tokens. "
        + (_advice(int(right)) if right >= MIN_WINDOW else UNWRITTEN)
    )


def _advice(window: int) -> str:
    return f"{UNWRITTEN} With --window {window} it reads shorter pieces; --validation_file scores it that way."


@torch.no_grad()
def check_decoding(exporter: Exporter, draft: Path) -> None:
    session, window = open_session(draft / MODEL), exporter.model.window
    batches = [exporter.batch([min(window, 20), 9, 3])]
    if WINDOWS in exporter.graph and window <= MOST_CHECKED:
        batches.append(exporter.batch([window + window // 2, 9]))
    for batch in batches:
        outputs = _run(session, {value.name: batch[value.name] for value in session.get_inputs()})
        if not exporter.agrees({name: torch.from_numpy(array) for name, array in batch.items()}, *outputs):
            raise ValueError(f"The export's answers differ from the model's. {UNWRITTEN}")


def _run(session: InferenceSession, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    try:
        return session.run(None, inputs)
    except Exception as error:  # ONNX Runtime's classes have no narrower base
        raise ValueError(f"The export does not run on inputs of every shape. {UNWRITTEN} {error}") from None
