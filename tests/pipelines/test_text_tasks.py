"""The seq2seq and classification pipelines."""

import pytest
import torch
import transformers

import hf_structured as hs
from tests import lookup, tiny

TEXTS = ["a b", "rome city ann lee d", "c", "bob lee oslo"]


def decoded(model, text, key="generated_text", **options):
    ids = model.decode(**tiny.tokenizer()(text, return_tensors="pt"), **options)[0]
    is_cut = len(ids) == options["max_new_tokens"] and ids[-1] != 1
    return {key: tiny.tokenizer().decode(ids, skip_special_tokens=True)} | ({"truncated": True} if is_cut else {})


@pytest.mark.parametrize("decoder", ["autoregressive", "crf"])
def test_batches_give_what_the_model_decodes_after_its_saved_prefix(decoder, tmp_path):
    model = tiny.seq2seq("pegasus", decoder=decoder, source_prefix="d oslo ")
    options = {"max_new_tokens": 6, "num_beams": 2}
    pipe = hs.pipeline("seq2seq", lookup.saved(model, tmp_path), **options)
    expected = [decoded(model, f"d oslo {text}", **options) for text in TEXTS]
    assert pipe.preprocess("a").features["input_ids"] == tiny.tokenizer()("d oslo a")["input_ids"]
    assert len(set(map(str, expected))) > 1
    assert pipe([*TEXTS, " "], batch_size=3) == [*expected, {"generated_text": ""}]
    assert pipe(TEXTS[0]) == expected[:1]


@pytest.mark.parametrize(
    ("task", "key"),
    [
        ("translation", "translation_text"),
        ("summarization", "summary_text"),
        ("text2text-generation", "generated_text"),
    ],
)
def test_a_stock_model_keeps_its_generation_settings_under_the_old_task_names(task, key):
    ours = tiny.seq2seq("pegasus")
    stock = transformers.AutoModelForSeq2SeqLM.from_config(tiny.config("pegasus"))
    stock.load_state_dict(ours.state_dict())
    stock.generation_config.max_new_tokens = 3
    pipe = hs.pipeline(task, stock, tiny.tokenizer(), source_prefix="c ")
    assert pipe("a b") == [decoded(ours, "c a b", key, max_new_tokens=3)]


def test_a_long_source_is_refused_unless_it_may_be_cut():
    for kind, words, message in (("bart", 64, "the model reads 64"), ("t5", 4096, "the model reads 4,096")):
        with pytest.raises(ValueError, match=message):
            hs.pipeline("seq2seq", tiny.seq2seq(kind), tiny.tokenizer())("a " * words)
    pipe = hs.pipeline("seq2seq", tiny.seq2seq("bart", max_source_length=8), tiny.tokenizer(), max_new_tokens=2)
    with pytest.warns(UserWarning, match="cut"):
        assert pipe("a " * 100) == pipe("a " * 7)
    with pytest.raises(ValueError, match="Unknown seq2seq option 'do_sample'"):
        pipe("a", do_sample=True)


def test_classification_is_the_stock_pipeline(tmp_path):
    model = tiny.classifier()
    pipe = hs.pipeline("text-classification", lookup.saved(model, tmp_path))
    best = torch.softmax(model(**tiny.tokenizer()("ann b", return_tensors="pt")).logits[0], 0).max(0)
    assert type(pipe) is transformers.TextClassificationPipeline
    assert pipe("ann b") == [{"label": tiny.CLASSES[best.indices], "score": pytest.approx(best.values.item())}]
