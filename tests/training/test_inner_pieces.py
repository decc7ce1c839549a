"""Tokenized rows with a label on every piece of a word would count one entity several times."""

import pytest
import transformers

import hf_structured as hs
from tests import tiny


def test_they_are_refused_unless_word_mask_marks_the_words(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[MASK]", "[CLS]", "visit", "to", "##lm", "##outh", "soon", "[SEP]"]
    tokenizer = transformers.BertTokenizer({piece: index for index, piece in enumerate(pieces)})
    model = tiny.tagger(labels=["O", "B-LOC", "I-LOC"])
    trainer = hs.StructuredTrainer(model, tiny.arguments(tmp_path), processing_class=tokenizer)
    row = {"input_ids": [3, 4, 5, 6, 7, 8, 9], "labels": [-100, 0, 1, 1, 1, 0, -100]}
    with pytest.raises(ValueError, match="Row 0: It has labels on the inner pieces"):
        trainer.evaluate([row])
    for mended in ({"labels": [-100, 0, 1, -100, -100, 0, -100]}, {"word_mask": [0, 1, 1, 1, 1, 1, 0]}):
        assert "eval_f1" in trainer.evaluate([row | mended])
