import pytest
import torch
import transformers

import hf_structured as hs
from hf_structured.tasks import collator_for
from tests import tiny


@pytest.mark.parametrize("labels", [["none", "person"], tiny.CLASSES])
def test_losses_equal_torchs(labels):
    model = tiny.classifier(labels=labels)
    batch = collator_for(model, tiny.tokenizer())([row for row in tiny.labelled_rows(12) if row["label"] in labels])
    output, gold = model(**batch), batch["labels"]
    torch.testing.assert_close(model(**batch, objective=hs.GlobalLikelihood()).loss, output.loss)
    margins = output.logits + 0.5 * (1 - torch.eye(len(labels)))[gold]
    expected = margins.amax(1) - output.logits[range(len(gold)), gold]
    for objective in (hs.TokenHinge(margin=0.5), hs.Hinge(cost=hs.CostMatrix(0.5 * (1 - torch.eye(len(labels)))))):
        torch.testing.assert_close(model(**batch, objective=objective).losses, expected)


def test_the_stock_pipeline_serves_it(tmp_path):
    model, tokenizer = tiny.classifier(), tiny.tokenizer()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    (answer,) = transformers.pipeline("text-classification", model=str(tmp_path))("ann b")
    assert answer["label"] == model.labels[model.decode(**tokenizer("ann b", return_tensors="pt"))[0]]


def test_regression_is_refused():
    with pytest.raises(ValueError, match="two or more labels"):
        tiny.classifier(labels=["score"])
