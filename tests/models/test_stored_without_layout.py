"""A layout backbone that formats 1 and 2 stored ran without boxes, and still does."""

import json

import pytest
import torch
import transformers

import hf_structured as hs
from hf_structured.models.adapters import with_lora

TAGGER, CLASSIFIER = hs.AutoStructuredModelForTokenClassification, hs.AutoStructuredModelForSequenceClassification
IDS = torch.tensor([[2, 5, 6, 3]])
BOXES = torch.zeros(1, 4, 4, dtype=torch.long)
TRAINED = {"training": {"max_steps": 4}}


def layout_model(auto):
    sizes = {"hidden_size": 12, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 8}
    return auto.from_config(transformers.LayoutLMConfig(vocab_size=10, **sizes), id2label=["O", "X"]).eval()


def rewrite(file, records):
    config = json.loads(file.read_text())
    config["structured"].pop("row_size", None)
    config["structured"] |= records
    file.write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("auto", "records"),
    [
        (TAGGER, {"format_version": 1}),
        (TAGGER, {"format_version": 1, **TRAINED}),
        (TAGGER, {"format_version": 2, "row_size": None}),
        (CLASSIFIER, {"format_version": 2, **TRAINED}),
        (hs.AutoStructuredModelForSpanClassification, {"format_version": 2, **TRAINED}),
    ],
)
def test_it_answers_as_it_did_after_another_save_too(tmp_path, auto, records):
    model = layout_model(auto)
    model.save_pretrained(tmp_path / "old")
    rewrite(tmp_path / "old" / "config.json", records)
    auto.from_pretrained(tmp_path / "old").save_pretrained(tmp_path / "again")
    expected = model.stock_forward(input_ids=IDS, bbox=BOXES).logits
    for folder in ("old", "again"):
        torch.testing.assert_close(
            auto.from_pretrained(tmp_path / folder).stock_forward(input_ids=IDS).logits, expected
        )


def test_so_does_an_adapter(tmp_path):
    layout_model(CLASSIFIER).save_pretrained(tmp_path / "base")
    adapted = with_lora(CLASSIFIER.from_pretrained(tmp_path / "base"), {"r": 2}).eval()
    adapted.save_pretrained(tmp_path / "old")
    rewrite(tmp_path / "old" / "structured_config.json", {"format_version": 2})
    CLASSIFIER.from_pretrained(tmp_path / "old").save_pretrained(tmp_path / "again")
    expected = adapted(input_ids=IDS, bbox=BOXES).logits
    for folder in ("old", "again"):
        torch.testing.assert_close(CLASSIFIER.from_pretrained(tmp_path / folder)(input_ids=IDS).logits, expected)


@pytest.mark.parametrize("records", [{"format_version": 2, "row_size": None, **TRAINED}, {"format_version": 3}])
def test_a_model_that_learnt_from_boxes_needs_them(tmp_path, records):
    layout_model(TAGGER).save_pretrained(tmp_path)
    rewrite(tmp_path / "config.json", records)
    with pytest.raises(ValueError, match="needs bbox"):
        TAGGER.from_pretrained(tmp_path)(input_ids=IDS)


def test_training_on_boxes_makes_them_needed(tmp_path):
    layout_model(CLASSIFIER).save_pretrained(tmp_path)
    rewrite(tmp_path / "config.json", {"format_version": 2})
    model = CLASSIFIER.from_pretrained(tmp_path).train()
    model(input_ids=IDS)
    model(input_ids=IDS, bbox=BOXES)
    with pytest.raises(ValueError, match="needs bbox"):
        model(input_ids=IDS)
