"""The `score` by which an annotation tool sorts a span model's rows."""

import json

import pytest
import torch

import hf_structured as hs
from tests import lookup, tiny
from tests.commands import written
from tests.serving.models import randomised


def test_the_score_counts_the_spans_that_were_left_out(tmp_path):
    model = randomised(make=tiny.span_model, structure="flat")
    with torch.no_grad():
        model.classifier.bias[0] += 1
    folder, texts = lookup.saved(model, tmp_path / "model"), written(tmp_path / "texts.txt", "\n".join(tiny.WORDS))
    records = sorted(hs.predict(folder, texts, uncertain_first=True), key=lambda record: record["line"])
    assert any(not record["entities"] and record["certainty"] < 0.99 for record in records)
    expected = pytest.approx([record["certainty"] for record in records])

    hs.predict(folder, texts, tmp_path / "studio.json", format="label-studio")
    assert [task["predictions"][0]["score"] for task in json.loads((tmp_path / "studio.json").read_text())] == expected
    hs.predict(folder, texts, tmp_path / "prodigy.jsonl", format="prodigy")
    tasks = map(json.loads, (tmp_path / "prodigy.jsonl").read_text().splitlines())
    assert [task["meta"]["score"] for task in tasks] == expected
