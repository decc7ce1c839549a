"""Small invented files, each of a kind that people have and that is easily misread."""

import json
from pathlib import Path

import pytest

import hf_structured as hs
from hf_structured.formats.readers.tagged import read_tagged
from tests import lookup, tiny
from tests.formats.reading import entities, read_sources, read_tokens

FAULTS = Path(__file__).parent / "faults"
MILL = [("ORG", "Blue Mill"), ("LOC", "Tolmouth")]
ENTITIES = {
    "bare-type-tags.txt": [
        [("building-bridge", "Amber Viaduct"), ("location-water", "Lake Orrin")],
        [("location-town", "Tolmouth")],
    ],
    "webanno.tsv": [[("ORG", "Copper Finch"), ("LOC", "Tolmouth")], [("ORG", "Blue Mill")]],
    "emoji-offsets.jsonl": [[("PER", "Ada")]],
    "word-offsets.jsonl": [[("LOC", "Nairobi")]],
    "language-prefix.txt": [[("LOC", "Port Alder")], [("ORG", "Blue Mill")]],
    "nbsp-tag.conll": [[("PER", "a b")]],
    "blank-word.conll": [[("LOC", "Tolmouth")], [("ORG", "Blue Mill")]],
    "blank-text.jsonl": [[("LOC", "Tolmouth")], []],
    "spacy-pairs.json": [MILL, []],
    "brat.ann": [MILL],
    "brat.txt": [MILL],
    "pubtator.txt": [[("Disease", "Leaf rust"), ("Chemical", "Copper")], [("Disease", "Root rot")]],
    "cluener.json": [[("company", "青 石 书 店"), ("address", "柳 湾 镇")], [("scene", "白 鹭 湖")]],
}
PAIRS = {
    "instruction-dropped.json": {
        "Put this in capitals.\n\ngreen kettle": "GREEN KETTLE",
        "Count the words.\n\ngreen kettle": "2",
        "Give the plural.\n\none shelf": "two shelves",
    },
    "pairs-to-csv.csv": {
        "the house is small": "das Haus ist klein",
        "the cat sleeps": "die Katze ruht",
        "good morning": "guten Morgen",
        "we like tea": "wir trinken Tee",
    },
    "question-answer.tsv": {"who is it": "it is me", "where": "here"},
    "m2.m2": {"The bus leave at noon .": "The bus leaves at noon .", "We are ready .": "We are ready ."},
    "chat.jsonl": {"opposite of tall": "short", "opposite of wet": "dry"},
}


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return lookup.saved(lookup.tagger(), tmp_path_factory.mktemp("tagger"))


@pytest.mark.parametrize("name", ENTITIES)
def test_entities(name):
    assert entities(hs.load_tagged(FAULTS / name)) == ENTITIES[name]


@pytest.mark.parametrize("name", PAIRS)
def test_pairs(name):
    rows = hs.load_pairs(FAULTS / name)
    assert [(row["source"], row["references"]) for row in rows] == [(a, [b]) for a, b in PAIRS[name].items()]


@pytest.mark.parametrize("name", ["flights.txt", "one-sentence.txt"])
def test_every_line_is_a_text(name, tagger):
    lines = (FAULTS / name).read_text().splitlines()
    assert [(r["text"], r["tokens"]) for r in hs.predict(tagger, FAULTS / name)] == [(t, t.split()) for t in lines]


@pytest.mark.parametrize(
    "text", ["take I-95\ntake I-80\n", "group O\ntype O\n", "a\tb c\nd\ne\n", "\tIndented\n\tToo\n"]
)
def test_text_that_looks_like_columns_is_read_whole(text, save):
    assert [row["text"] for row in read_tokens(save("a.txt", text)).rows] == text.splitlines()
    assert [row["source"] for row in read_sources(save("a.txt", text)).rows] == [*map(str.strip, text.splitlines())]


@pytest.mark.parametrize("read", [read_tokens, read_sources])
def test_csv_without_a_header_loses_nothing_after_a_comma(read):
    with pytest.raises(ValueError, match="set input_format to txt"):
        read(FAULTS / "one-column.csv")
    assert "Mara visited Oslo, then Bergen" in read(FAULTS / "one-column.csv", format="txt").rows[0].values()


def test_bare_types_are_the_io_scheme():
    path = FAULTS / "bare-type-tags.txt"
    assert entities(read_tagged(path, scheme="IO")) == ENTITIES[path.name]
    tags = [row["tags"] for row in read_tagged(path, scheme="plain").rows]
    assert tags[0][1] == "building-bridge"
    for options in ({}, {"scheme": "IO"}):
        assert hs.TaggingMetric().compute(predictions=tags, references=tags, **options)["f1"] == 1
    cut = [["O", "O", *tags[0][2:]], tags[1]]
    assert hs.TaggingMetric().compute(predictions=cut, references=tags)["f1"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("name", "message"), [("long-row.csv", "line 2: NumPy cut the list"), ("resorted.csv", "line 4: .* ids recur")]
)
def test_what_cannot_be_read_right_is_refused(name, message):
    with pytest.raises(ValueError, match=message):
        read_tagged(FAULTS / name)


def test_a_header_is_no_data(caplog):
    assert [row["tags"] for row in read_tagged(FAULTS / "word-pos.csv").rows] == [["DET", "NOUN"], ["PRON"]]
    assert not caplog.messages


def test_a_word_without_the_misc_key_is_outside():
    found = entities(read_tagged(FAULTS / "misc-key-absent.conllu", "misc.NE"))
    assert found == [[("LOC", "Port Alder")], [("LOC", "Tolmouth")]]


def test_blank_rows_are_reported_and_get_an_empty_answer(tagger, caplog):
    read_tagged(FAULTS / "blank-word.conll"), read_tagged(FAULTS / "blank-text.jsonl")
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "left out 1 blank word(s): line 5.",
        "left out 1 blank text(s): line 2.",
    ]
    assert [len(record["tags"]) for record in hs.predict(tagger, FAULTS / "blank-text.jsonl")] == [3, 0, 3]
    assert [len(record["tags"]) for record in hs.predict(tagger, FAULTS / "blank-word.conll")] == [4, 3]


@pytest.mark.parametrize(("make", "key"), [(tiny.classifier, "label"), (tiny.seq2seq, "prediction")])
def test_a_blank_text_gets_an_empty_answer_from_every_model(make, key, tmp_path):
    records = hs.predict(lookup.saved(make(), tmp_path), FAULTS / "blank-text.jsonl")
    assert len(records) == 3 and records[1][key] == ""


def test_tag_names_as_a_mapping_or_its_file():
    file = FAULTS / "tag-names-map.labels.json"
    numbers = json.loads(file.read_text())
    names = {number: name for name, number in numbers.items()}
    for given in (file, str(file), numbers, names, {"id2label": {str(number): names[number] for number in names}}):
        assert read_tagged(FAULTS / "tag-names-map.jsonl", tag_names=given).rows[0]["tags"] == ["O", "B-LOC", "I-LOC"]


def test_a_column_of_maps_does_not_stop_a_parquet_file():
    assert len(hs.load_pairs(FAULTS / "map-column.parquet")) == 1


def test_an_initial_stays_with_its_name():
    model = lookup.tagger()
    text = (FAULTS / "raw-word-split.txt").read_text()
    words = hs.pipeline("ner", model, tiny.tokenizer())(text, aggregation_strategy="none")
    assert [word["word"] for word in words][5:] == ["T.", "Harwick", "Molloy", "on", "Monday", "."]
