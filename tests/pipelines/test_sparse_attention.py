"""What a backbone has read before does not change what it gives."""

import pytest
import torch
from transformers import BigBirdConfig

import hf_structured as hs


@pytest.mark.parametrize(
    "auto", [hs.AutoStructuredModelForTokenClassification, hs.AutoStructuredModelForSequenceClassification]
)
def test_a_short_row_leaves_bigbird_sparse_for_the_long_ones(auto):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BigBirdConfig(vocab_size=99, block_size=4, num_random_blocks=1, initializer_range=1.0, **sizes)
    model = auto.from_config(config, id2label=["O", "B-X"]).eval()
    ids = torch.randint(3, 99, (1, 64))
    first = model(input_ids=ids).logits
    model(input_ids=ids[:, :5])
    assert torch.equal(model(input_ids=ids).logits, first)
