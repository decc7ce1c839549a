"""`uncertain_first` with a span model."""

import pytest
import torch

import hf_structured as hs
from tests import lookup, tiny
from tests.commands import written
from tests.serving.models import randomised


def test_a_span_that_is_left_out_counts_as_one_that_is_given(tmp_path):
    model = randomised(make=tiny.span_model, structure="flat")
    with torch.no_grad():
        model.classifier.bias[0] += 1
    folder, texts = lookup.saved(model, tmp_path / "model"), [*tiny.WORDS, "a b", "ann rome", "oslo city"]
    records = hs.predict(folder, written(tmp_path / "texts.txt", "\n".join(texts)), uncertain_first=True)
    assert any(not record["entities"] for record in records)
    for record in records:
        chances = {}  # by enumerating every output
        for output in hs.pipeline("span-classification", model, tiny.tokenizer())(record["text"], top_k=100):
            for entity in output["entities"]:
                key = entity["entity_group"], entity["start"], entity["end"]
                chances[key] = chances.get(key, 0) + output["score"]
        given = {(entity["entity_group"], entity["start"], entity["end"]) for entity in record["entities"]}
        expected = min(p if key in given else 1 - p for key, p in chances.items())
        assert record["certainty"] == pytest.approx(expected, abs=2e-4)
    assert records == sorted(records, key=lambda record: record["certainty"])
