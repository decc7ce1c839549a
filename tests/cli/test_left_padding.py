"""A classifier's answer does not depend on the texts beside it in the file."""

import pytest

import hf_structured as hs
from tests import tiny


def test_a_tokenizer_that_pads_on_the_left_changes_no_score(tmp_path):
    tiny.classifier("gpt2").save_pretrained(tmp_path)
    tokenizer = tiny.tokenizer()
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "left"
    tokenizer.save_pretrained(tmp_path)
    texts = ["ann a b c d rome", "bob", "oslo city"]
    (file := tmp_path / "texts.txt").write_text("\n".join(texts))
    alone = [found["score"] for found in hs.pipeline("text-classification", tmp_path)(texts)]
    assert [record["score"] for record in hs.predict(tmp_path, file)] == pytest.approx(alone, abs=1e-5)
