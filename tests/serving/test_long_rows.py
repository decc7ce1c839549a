"""An export is checked at the lengths at which a backbone changes its ways."""

import torch
import transformers

import hf_structured as hs
from tests import lookup, tiny
from tests.commands import mistake_of
from tests.serving.models import approximately

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}


def stock_tagger(folder, kind, **options):
    torch.manual_seed(0)
    options |= {
        "vocab_size": len(tiny.VOCABULARY),
        "pad_token_id": 0,
        "sep_token_id": 1,
        "id2label": dict(enumerate(tiny.TAGS)),
    }
    config = transformers.AutoConfig.for_model(kind, **SIZES, **options)
    return lookup.saved(transformers.AutoModelForTokenClassification.from_config(config), folder)


def test_sparse_attention_is_refused_with_a_window_that_works(tmp_path, capfd):
    options = {"block_size": 32, "num_random_blocks": 1, "max_position_embeddings": 1024}
    source = stock_tagger(tmp_path / "source", "big_bird", **options)
    assert "--window 224" in mistake_of(capfd, "export", source, tmp_path / "export")
    assert not (tmp_path / "export").exists()
    hs.export(source, tmp_path / "export", window=224)
    words = [word for row in tiny.tagged_rows(200) for word in row["tokens"]]
    options = {"is_split_into_words": True, "split_sentences": False, "aggregation_strategy": "none"}
    expected = hs.pipeline("ner", source, window=224)(words, **options)
    assert hs.pipeline("ner", tmp_path / "export")(words, **options) == approximately(expected)


def test_a_backbone_that_cannot_be_traced_is_refused_in_one_line(tmp_path, capfd):
    source = stock_tagger(tmp_path / "source", "longformer", attention_window=32, max_position_embeddings=258)
    assert "cannot export this longformer" in mistake_of(capfd, "export", source, tmp_path / "export")
