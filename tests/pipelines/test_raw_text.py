"""Raw text is split as the model's training words were."""

import json
import random

import pytest

import hf_structured as hs
from hf_structured.formats.schemes import label_inventory
from hf_structured.formats.text.conventions import word_splitting
from hf_structured.formats.text.words import join_words, split_text
from tests import lookup, tiny

TEXT = "Mr. T. O'Hara didn't see well-known U.S. sites (http://a.io/b), @bob!"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEXT, "Mr. T. O'Hara did n't see well-known U.S. sites ( http://a.io/b ) , @bob !"),
        (TEXT, "Mr. T. O'Hara didn't see well - known U.S. sites ( http://a.io/b ) , @ bob !"),
        (TEXT, TEXT),
        (TEXT, " ".join(split_text(TEXT).tokens)),
        ("play o'hara's 3.5 hits", "play o'hara's 3 . 5 hits"),
        ("l'homme d'aujourd'hui et l'eau", "l' homme d' aujourd'hui et l' eau"),
        ("我读C++。", "我 读 C++ 。"),
        ("我在北京", "我 在 北 京"),
    ],
)
def test_a_corpus_shows_its_convention(text, words):
    convention = json.loads(json.dumps(word_splitting([{"tokens": words.split()}], None)))
    assert split_text(text, convention).tokens == split_text(words, convention).tokens == words.split()


def test_a_convention_carries_over_to_other_words():
    rows = [{"tokens": ["so", "J.", "d'Arc", "re-read", "#this", "."]}]
    assert split_text("K. O’Neil co-wrote #that.", word_splitting(rows, None)).tokens == [
        *("K.", "O’Neil", "co-wrote", "#that", ".")
    ]


@pytest.mark.parametrize(
    ("convention", "words"),
    [
        (None, "Mr. T. O'Hara did n't see well - known U.S. sites ( http://a.io/b ) , @ bob !"),
        ("spaces", TEXT),
    ],
)
def test_named_conventions(convention, words):
    assert split_text(TEXT, convention).tokens == words.split()
    with pytest.raises(ValueError, match="Did you mean 'spaces'"):
        tiny.tagger(word_splitting="space")


def test_no_convention_loses_or_reorders_a_character():
    for seed in range(150):
        rng = random.Random(seed)
        words = ["".join(rng.choices("aB1.'-@:/_(\\]^北京é", k=rng.randint(1, 4))) for _ in range(8)]
        text = "".join(word + rng.choice(["", " "]) for word in words)
        assert "".join(split_text(text, word_splitting([{"tokens": words}], None)).tokens) == "".join(words)


def test_training_records_the_convention_and_the_card_does_not_quote_it(tmp_path):
    words = ["ann", "o'hara's", "well-known", "北京"]
    rows, args = [{"tokens": words, "tags": ["O"] * 4}], tiny.arguments(tmp_path)
    trainer = hs.StructuredTrainer(tiny.tagger(), args, train_dataset=rows, processing_class=tiny.tokenizer())
    trainer.save_model(), trainer.create_model_card()
    found = hs.pipeline("ner", str(tmp_path))("ann o'hara's well-known北京", aggregation_strategy="none")
    assert [word["word"] for word in found] == [*words[:3], "北", "京"]
    assert "北京" not in (tmp_path / "README.md").read_text(encoding="utf-8")
    chosen = tiny.tagger(word_splitting="spaces")
    hs.StructuredTrainer(chosen, args, train_dataset=rows, processing_class=tiny.tokenizer())
    assert chosen.options["word_splitting"] == "spaces"


def test_gold_texts_are_split_as_the_models_inputs_are(tmp_path):
    (tmp_path / "gold.jsonl").write_text(json.dumps({"text": "a-bob ann", "label": [[6, 9, "PER"]]}))
    folder = lookup.saved(lookup.tagger(word_splitting="spaces"), tmp_path / "model")
    assert hs.evaluate(folder, tmp_path / "gold.jsonl")["precision"] == 1
    assert hs.evaluate(folder, tmp_path / "gold.jsonl", word_splitting="treebank")["precision"] == 0.5


def test_chinese_words_are_joined_without_spaces():
    assert join_words(["我", "在", "北京", "2", "年", "。"]).text == "我在北京2年。"
    assert join_words(["I", "saw", "北", "京", "too"]).text == "I saw 北京 too"
    pipe = hs.pipeline("ner", lookup.tagger(answers={"<unk>": "I-LOC"}, labels=["O", "I-LOC"]), tiny.tokenizer())
    assert pipe(["北京", "大学"], is_split_into_words=True)[0]["word"] == "北京大学"
    assert pipe(["北京", "大学"], is_split_into_words=True, delimiter=" ")[0]["word"] == "北京 大学"


def test_no_span_crosses_a_blank_line():
    pipe = hs.pipeline("span-classification", tiny.span_model(), tiny.tokenizer())
    found = [[e["word"] for e in pipe(f"ann lee{gap}rome city", threshold=1e-4)] for gap in ("\n", "\n\n")]
    assert any("\n" in word for word in found[0]) and found[1] and not any("\n" in word for word in found[1])


@pytest.mark.parametrize("scheme", ["IOB2", "IOBES", "IO"])
@pytest.mark.parametrize("gap", ["\n\n", "\r\n \r\n", "\r\r"])
def test_no_entity_crosses_a_blank_line(scheme, gap):
    first, last = {"IOB2": "BI", "IOBES": "BE", "IO": "II"}[scheme]
    model = lookup.tagger(label_inventory(["PER"], scheme), {"bob": f"{first}-PER", "lee": f"{last}-PER"})
    pipe = hs.pipeline("ner", model, tiny.tokenizer())
    assert [entity["word"] for entity in pipe("bob\r\nlee")] == ["bob\r\nlee"]
    for options in ({}, {"threshold": 0.01}):
        assert {entity["word"] for entity in pipe(f"bob{gap}lee", **options)} <= {"bob", "lee"}
