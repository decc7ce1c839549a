"""An adapter that was trained with added tokens opens as it was trained."""

import peft
import pytest
import torch

import hf_structured as hs
from tests import tiny
from tests.hub.common import save_backbone, trainer

Tagger = hs.AutoStructuredModelForTokenClassification


@pytest.mark.parametrize("trains_them", [True, False])
def test_the_logits_survive_a_save(tmp_path, trains_them):
    model = Tagger.from_pretrained(save_backbone(tmp_path / "base"), id2label=tiny.TAGS)
    size = model.config.vocab_size
    model.resize_token_embeddings(size + 2)
    config = peft.LoraConfig(r=2, trainable_token_indices=[size, size + 1] if trains_them else None)
    run = trainer(tmp_path / "out", peft.get_peft_model(model, config))
    run.train()
    run.save_model()
    ids = torch.tensor([[4, size, 8, size + 1]])
    opened = Tagger.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(opened(input_ids=ids).logits, run.model.eval()(input_ids=ids).logits)
