"""Backbones that need more than a row of words gives: a layout, or a least length."""

import json

import pytest
import torch
import transformers

import hf_structured as hs
from tests import tiny
from tests.cli.workspace import QUICK, write_columns
from tests.runs import trainer_for

SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
HEADS = {
    "tagger": (hs.AutoStructuredModelForTokenClassification, tiny.TAGS, "token-classification"),
    "chart": (hs.AutoStructuredModelForSpanClassification, tiny.SPAN_LABELS, "span-classification"),
    "classifier": (hs.AutoStructuredModelForSequenceClassification, tiny.CLASSES, "text-classification"),
}


def model_on(kind, head="tagger", **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tiny.VOCABULARY), hidden_size=48, **SMALL, **settings
    )
    auto_class, labels, _ = HEADS[head]
    return auto_class.from_config(config, id2label=labels).eval()


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(("kind", "name"), [("layoutlm", "bbox"), ("lilt", "bbox"), ("markuplm", "xpath_tags_seq")])
def test_text_is_refused_where_the_backbone_reads_a_layout(tmp_path, head, kind, name):
    model = model_on(kind, head)
    with pytest.raises(ValueError, match=f"needs {name}"):
        trainer_for(tmp_path, head, model)
    with pytest.raises(ValueError, match=f"needs {name}"):
        hs.pipeline(HEADS[head][2], model, tiny.tokenizer())("ann")


def test_a_file_of_words_is_refused_before_training(tmp_path):
    for part in (model_on("layoutlm"), tiny.tokenizer()):
        part.save_pretrained(tmp_path / "base")
    file = write_columns(tmp_path / "train.conll", tiny.tagged_rows(8))
    with pytest.raises(ValueError, match="needs bbox"):
        hs.train(
            task="ner", model_name_or_path=tmp_path / "base", train_file=file, output_dir=tmp_path / "out", **QUICK
        )
    assert not list(tmp_path.glob("out/*"))


def test_tokenized_rows_teach_by_their_boxes_and_must_have_them(tmp_path):
    left, right = [50, 40, 110, 60], [800, 40, 860, 60]
    rows = [
        {"input_ids": [4, 4], "bbox": [right if tag else left for tag in tags], "labels": tags}
        for tags in ([0, 0], [0, 1], [1, 0], [1, 1])
    ]
    settings = {"max_steps": 20, "learning_rate": 5e-3}
    trainer = trainer_for(tmp_path, model=model_on("layoutlm"), rows=rows, validation=rows, **settings)
    trainer.train()
    assert trainer.evaluate()["eval_f1"] == 1
    with pytest.raises(ValueError, match="needs bbox"):
        trainer.model.decode(input_ids=torch.tensor([[4, 4]]), word_mask=torch.ones(1, 2))
    with pytest.raises(ValueError, match="Row 4: This backbone needs bbox"):
        trainer_for(tmp_path, model=model_on("layoutlm"), rows=[*rows, {"input_ids": [4], "labels": [0]}])


def test_a_format_2_tagger_that_learnt_without_boxes_still_answers(tmp_path):
    model, ids = model_on("layoutlm"), tiny.tokenizer()("ann rome", return_tensors="pt")["input_ids"]
    model.save_pretrained(tmp_path / "old")
    config = json.loads((file := tmp_path / "old" / "config.json").read_text())
    size = {"sentences": 1, "most_sentences": 1, "most_words": 9}
    config["structured"] |= {"format_version": 2, "row_size": size, "training": {"max_steps": 4}}
    file.write_text(json.dumps(config))
    HEADS["tagger"][0].from_pretrained(tmp_path / "old").save_pretrained(tmp_path / "again")
    expected = model(input_ids=ids, bbox=torch.zeros(*ids.shape, 4, dtype=torch.long)).logits
    for folder in ("old", "again"):
        pipeline = hs.pipeline("ner", tmp_path / folder, tiny.tokenizer())
        assert len(pipeline("ann rome", aggregation_strategy="none")) == 2
        torch.testing.assert_close(pipeline.model(input_ids=ids).logits, expected)


@pytest.mark.parametrize("head", HEADS)
def test_canine_reads_one_letter_as_it_does_with_padding(head):
    model = model_on("canine", head, num_hash_buckets=64, max_position_embeddings=64)
    tokenizer = transformers.CanineTokenizer()
    short, padded = (tokenizer("A", padding="max_length", max_length=size, return_tensors="pt") for size in (3, 4))
    expected = model.stock_class.forward(model, **padded).logits
    torch.testing.assert_close(model.stock_forward(**short).logits, expected[:, :3])
    pipeline = hs.pipeline(HEADS[head][2], model, tokenizer)
    assert isinstance(pipeline("A"), list)
    if head == "tagger":
        assert [word["word"] for word in pipeline("A", aggregation_strategy="none")] == ["A"]


def test_auto_on_canine_names_the_setting_to_change(tmp_path):
    model = model_on("canine", num_hash_buckets=64, max_position_embeddings=64)
    with pytest.raises(ValueError, match="Set adversarial_step to 0"):
        trainer_for(tmp_path, model=model, objective="auto")
    assert trainer_for(tmp_path, model=model, objective="auto", adversarial_step=0).train().global_step == 4
