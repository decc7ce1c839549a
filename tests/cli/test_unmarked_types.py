"""`calibrate` on a file that says nothing of one of the model's types."""

import numpy as np
import pytest

import hf_structured as hs
from hf_structured.tasks.analysis.calibration import Calibration
from tests import lookup
from tests.commands import column_file


@pytest.mark.parametrize("ignored", [None, ["LOC"]])
@pytest.mark.parametrize("target", [{}, {"precision": 0.5}, {"beta": 1}, {"threshold": 0.999}], ids=str)
def test_the_type_is_found_as_before(target, ignored, tmp_path):
    model = lookup.saved(lookup.tagger(), tmp_path / "model")
    dev = column_file(tmp_path / "dev.conll", *["ann/B-PER a/O rome/O"] * 100, *["bob/O"] * 100)
    hs.calibrate(model, dev, tmp_path / "out", ignore_labels=ignored, **target)
    before, after = (hs.pipeline("ner", folder) for folder in (model, tmp_path / "out"))
    assert len(before("a rome")) == 1 and after("a rome") == before("a rome")
    assert after("a rome", threshold=0.9999) == []
    assert after("ann", threshold=False)[0]["score"] < before("ann")[0]["score"]


def test_the_fit_finds_the_curve_that_drew_the_answers():
    rng = np.random.default_rng(0)
    p, labels = rng.beta(0.4, 0.4, 60_000).clip(1e-6, 1 - 1e-6), rng.choice(["A", "B"], 60_000)
    odds = 0.5 * np.log(p) - 0.8 * np.log1p(-p) + np.where(labels == "A", -1, 0.5)
    fit = Calibration.fitted(labels, p, rng.random(len(p)) < 1 / (1 + np.exp(-odds)))
    found = fit.low, fit.high, fit.shift + fit.shifts["A"], fit.shift + fit.shifts["B"]
    assert found == pytest.approx((0.5, 0.8, -1, 0.5), abs=0.06)
    backwards = Calibration.fitted(labels, p, p < 0.5)
    assert backwards.score("A", 0.2) < backwards.score("A", 0.8)
