"""Spans in the layouts of published JSON: with any offsets, marked in the text, or only quoted."""

import csv
import json

import pytest

import hf_structured as hs
from tests import lookup
from tests.cli.workspace import write_json_lines
from tests.formats.reading import entities
from tests.formats.test_faults import FAULTS

TEXT = "Ines Varga rowed to Tolmouth"
WORDS = TEXT.split()
FOUND = [[("PER", "Ines Varga"), ("LOC", "Tolmouth")]]
CHARACTERS, IN_WORDS = [(0, 10, "PER"), (20, 28, "LOC")], [(0, 2, "PER"), (4, 5, "LOC")]


def spans(dataset):
    return [[(s["label"], " ".join(row["tokens"][s["start"] : s["end"]])) for s in row["spans"]] for row in dataset]


def read(*rows, **options):
    return entities(hs.load_tagged(list(rows), **options))


@pytest.mark.parametrize("name", ["entity-mentions.jsonl", "index-lists.json", "document-sentences.jsonl"])
def test_nested_spans_in_words(name):
    assert spans(hs.load_spans(FAULTS / name)) == [
        [("ORG", "Velna River Trust"), ("LOC", "Velna River")],
        [],
        [("FAC", "Orsk Bay office"), ("LOC", "Orsk Bay")],
    ]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("gliner.json", {}, [[("company", "Blue Mill"), ("port town", "Tolmouth")], [], [("person", "Ines Varga")]]),
        ("span-as-pair.json", {}, [[("法人名", "青 波 製 粉"), ("地名", "月 見 港")], []]),
        ("mentions-by-type.jsonl", {}, [[("PER", "Ines Varga"), ("PER", "Pavo"), FOUND[0][1]], [("PER", "Pavo")]]),
        ("mentions-listed.jsonl", {}, [[("ORG", "Blue Mill"), ("LOC", "Tolmouth")], []]),
        ("inline-slots.jsonl", {}, [[("port", "tolmouth"), ("date", "next sunday")], []]),
        (
            "inline-slots.jsonl",
            {"token_column": "utt", "tag_column": "annot_utt"},
            [[("port", "tolmouth"), ("date", "next sunday")], []],
        ),
    ],
)
def test_flat_spans(name, options, expected, caplog):
    assert (
        entities(hs.load_tagged(FAULTS / name, **options)) == spans(hs.load_spans(FAULTS / name, **options)) == expected
    )
    assert not caplog.messages


@pytest.mark.parametrize("column", ["entities", "ner", "golden-entity-mentions"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("base", [{"text": TEXT}, {"tokens": WORDS}, {"sentence": TEXT, "tokens": WORDS}])
@pytest.mark.parametrize(
    "layout",
    [
        lambda start, end, label: [start, end, label],
        lambda start, end, label: [label, start, end],
        lambda start, end, label: [[start, end], label],
        lambda start, end, label: {"startIdx": start, "endIdx": end, "entity-type": label},
        lambda start, end, label: {"begin": str(start), "end": str(end), "entity": label, "value": "to"},
        lambda start, end, label: {"pos": [start, end], "type": label},
        lambda start, end, label: {"offsets": [[start, end]], "tag": label},
    ],
)
def test_each_layout_with_each_count(layout, base, last, column):
    given = IN_WORDS if "tokens" in base else CHARACTERS
    assert read(base | {column: [layout(start, end - last, label) for start, end, label in given]}) == FOUND


@pytest.mark.parametrize(
    "cell",
    [
        {"start": [0, 20], "end": [10, 28], "label": ["PER", "LOC"]},
        {"PER": [[0, 10]], "LOC": [[20, 28]], "ORG": None},
        {"PER": "Ines Varga", "LOC": ["Tolmouth"], "ORG": []},
        {"Ines Varga": "PER", "Tolmouth": "LOC"},
        [["Ines  Varga", "PER"], ["Tolmouth", "LOC"]],
        [["Ines Varga", 0, 10, "PER"], [20, 28, "LOC", "Tolmouth"]],
        [{"entity": "Ines Varga", "type": "PER"}, {"name": "Tolmouth", "category": "LOC"}],
        [{"entity": "Ines Varga", "types": ["PER"]}, {"entity": "Tolmouth", "types": ["LOC"]}],
        [{"offset": 0, "length": 10, "type": "PER"}, {"start": 20, "text": "Tolmouth", "type": "LOC"}],
    ],
)
def test_other_shapes_in_json_and_in_a_sheet(cell, tmp_path):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text", "entities"], [TEXT, json.dumps(cell)]])
    rows = hs.load_tagged([{"id": 1, "text": TEXT, "entities": cell}])
    assert entities(rows) == entities(hs.load_tagged(tmp_path / "a.csv")) == FOUND
    assert rows.column_names == ["tokens", "tags", "unsplit_text", "id"]


def test_the_user_names_the_fields(save):
    row = {"satz": TEXT, "namen": [{"von": a, "bis": b, "art": label, "text": "?"} for a, b, label in CHARACTERS]}
    columns = {"token_column": "satz", "tag_column": "namen"}
    with pytest.raises(ValueError, match="set span_fields"):
        read(row, **columns, span_fields={"label": "art"})
    path, fields = save("a.jsonl", json.dumps(row)), "{start: von, end: bis, label: art, text: none}"
    report = hs.inspect(task="ner", train_file=path, span_fields=fields, **columns)
    assert report["splits"]["train"]["labels"] == {"PER": 1, "LOC": 1}
    with pytest.raises(ValueError, match="Did you mean 'start'"):
        read(row, span_fields={"starts": "von"})


def test_two_readings_that_fit_are_named(caplog):
    with pytest.raises(ValueError, match=r"end excluded, or words with the end included.*span_ends"):
        read({"tokens": WORDS, "ner": [[0, 1, "PER"]]})
    assert read({"tokens": WORDS, "ner": [[0, 1, "PER"]]}, span_ends="included") == [FOUND[0][:1]]
    assert read({"tokenized_text": WORDS, "ner": [[0, 1, "PER"]]}) == [FOUND[0][:1]]
    assert not caplog.messages
    assert read({"tokens": WORDS, "entities": [[0, 2, "PER"]]}) == [FOUND[0][:1]]
    assert "but words with the end included fit too" in caplog.text


def test_one_faulty_span_does_not_shift_the_others():
    rows = [{"tokens": WORDS, "spans": [[0, 2, "PER"]]}] * 30
    with pytest.raises(ValueError, match="row 31: the span 1:1 is empty"):
        read(*rows, {"tokens": WORDS, "spans": [[1, 1, "PER"]]})


def test_a_korean_particle_is_no_sign_of_an_included_end():
    assert read({"text": "한가람이 물빛골에 산다", "spans": [[0, 3, "PS"], [5, 8, "LC"]]}) == [
        [("PS", "한가람"), ("LC", "물빛골")]
    ]


def test_indices_with_a_gap():
    row = {"sentence": WORDS, "ner": [{"index": [0, 1, 4], "type": "X"}]}
    with pytest.raises(ValueError, match="the span has a gap"):
        read(row)
    assert read(row, gaps="split") == [[("X", "Ines Varga"), ("X", "Tolmouth")]]


def test_a_mention_is_marked_wherever_it_stands_as_whole_words():
    row = {
        "text": "Ann left New York for York, and Annika met Ann.",
        "entities": {"A": ["Ann", "York"], "B": ["New York"]},
    }
    assert read(row) == [[("A", "Ann"), ("B", "New York"), ("A", "York"), ("A", "Ann")]]
    row = {"tokens": ["O", "'Hara", "Bay"], "entities": {"PER": ["O'Hara"], "LOC": ["O'Hara Bay"]}}
    assert spans(hs.load_spans([row])) == [[("LOC", "O 'Hara Bay"), ("PER", "O 'Hara")]]


def test_mentions_that_cannot_be_placed_are_reported(caplog):
    doubtful = {"text": "Orsk left Orsk", "entities": {"PER": ["Orsk"], "LOC": ["Orsk"]}}
    assert read({"text": TEXT, "entities": {"PER": ["Ines Varga", "Pavo", "Tol"]}}, doubtful) == [FOUND[0][:1]]
    assert "2 mention(s) that their text lacks ('Pavo', 'Tol'): row 1" in caplog.text
    assert "a mention recurs and has several labels: row 2" in caplog.text


def test_words_with_their_tags_are_no_mentions():
    with pytest.raises(ValueError, match="a span needs a start"):
        read({"text": "Ada ran", "labels": [["Ada", "B-PER"], ["ran", "O"]]})


@pytest.mark.parametrize(
    "marked",
    [
        "[PER : Ines Varga] rowed to [LOC : Tolmouth]",
        "[Ines Varga](PER:ines) rowed to [Tolmouth](LOC)",
        '[Ines Varga]{"role": "a", "entity": "PER"} rowed to [Tolmouth][{"entity": "LOC"}]',
        "<Ines Varga:PER> rowed to <Tolmouth:LOC>",
        "<PER>Ines Varga</PER> rowed to <LOC>Tolmouth</LOC>",
        '<ENAMEX TYPE="PER">Ines Varga</ENAMEX> rowed to <ENAMEX TYPE="LOC">Tolmouth</ENAMEX>',
    ],
)
def test_markup_in_a_column_or_on_lines(marked, save):
    rows = hs.load_tagged(save("a.txt", f"{marked}\nSee [this](https://example.org) [sic]\n"))
    assert entities(rows) == [*read({"text": marked}), []] == [*FOUND, []]
    assert rows[0]["tokens"] == WORDS


def test_markup_may_nest_and_is_checked_against_the_text(caplog):
    row = {"utt": "Orsk Bay", "marked": "<FAC><LOC>Orsk</LOC> dock</FAC>"}
    assert spans(hs.load_spans([row])) == [[("FAC", "Orsk dock"), ("LOC", "Orsk")]]
    assert "the markup spells another text" in caplog.text


def test_one_span_inside_a_word_is_no_sign_of_an_included_end(caplog):
    assert read({"text": "Annas Boot", "spans": [[0, 4, "PER"]]}) == [[("PER", "Anna")]]
    assert "but characters with the end included fit too" in caplog.text


def test_a_list_may_hold_a_mention_or_a_score_but_no_third_offset():
    assert read({"tokens": WORDS, "ner": [["Ines Varga", 0, 2, "PER"], [4, 5, "LOC", 0.5]]}) == FOUND
    with pytest.raises(ValueError, match="a span needs a start"):
        read({"tokens": WORDS, "ner": [[[0, 1, 2], "PER"]]})


@pytest.mark.parametrize("options", [{}, {"tag_column": "output.entities"}])
def test_mentions_by_type_inside_another_field(options):
    row = {"input": TEXT, "output": {"entities": {"PER": ["Ines Varga"], "LOC": ["Tolmouth"], "ORG": []}, "n": 2}}
    rows = hs.load_tagged([row], **options)
    assert entities(rows) == FOUND
    assert rows[0]["output"] == {"n": 2}


@pytest.mark.parametrize("methods", [[{"slot": "PER", "method": "kept"}], {"slot": ["PER"], "method": ["kept"]}])
def test_massive_lists_how_its_slots_were_translated(methods):
    row = {"utt": TEXT, "annot_utt": "[PER : Ines Varga] rowed to [LOC : Tolmouth]", "slot_method": methods}
    assert read(row) == FOUND


@pytest.mark.parametrize("loc", [[4], [3, 4], [2, 3, 4]])
def test_slurp_lists_the_index_of_each_word(loc, caplog):
    tokens = [{"surface": word, "id": index} for index, word in enumerate(WORDS)]
    marked = [{"span": [0, 1], "type": "PER"}, {"span": loc, "type": "LOC"}]
    rows = [{"slurp_id": 1, "sentence": TEXT, "tokens": tokens, "entities": some} for some in (marked, [])]
    assert read(*rows) == [[FOUND[0][0], ("LOC", " ".join(WORDS[loc[0] :]))], []]
    assert not caplog.messages


def test_types_of_mentions_may_be_named_as_the_parts_of_a_span():
    first = {"text": "print hello in italic", "entities": {"text": ["hello"], "type": ["italic"]}}
    second = {"text": "print bye and ciao", "entities": {"text": ["bye", "ciao"], "type": []}}
    assert read(first, second) == [[("text", "hello"), ("type", "italic")], [("text", "bye"), ("text", "ciao")]]
    by_part = {"text": TEXT, "entities": {"text": ["Ines Varga", "Tolmouth"], "type": ["PER", "LOC"]}}
    assert read(by_part, {"text": "No one", "entities": {"text": [], "type": []}}) == [*FOUND, []]


def test_the_layout_of_mappings_holds_for_the_whole_file(tmp_path):
    even = {"text": "print hello in italic", "entities": {"text": ["hello"], "type": ["italic"]}}
    uneven = {"text": "print bye and ciao", "entities": {"text": ["bye", "ciao"], "type": []}}
    found = entities(hs.load_tagged(write_json_lines(tmp_path / "a.jsonl", [even, *[uneven] * 999, even])))
    assert found[0] == found[-1] == read(even)[0] == [("text", "hello"), ("type", "italic")]
    whole, short = ({"text": TEXT, "entities": {"text": WORDS[::4], "type": ["PER", "LOC"][:n]}} for n in (2, 1))
    for count in (1, 1000):
        with pytest.raises(ValueError, match=f"line {count + 1}"):
            hs.load_tagged(write_json_lines(tmp_path / "b.jsonl", [*[whole] * count, short]))


def test_words_with_a_surface_do_not_make_a_file_slurp():
    tokens = [{"surface": word} for word in WORDS]
    marked = [{"span": [start, end], "type": label} for start, end, label in CHARACTERS]
    assert read({"text": TEXT, "tokens": tokens, "entities": marked}) == FOUND


@pytest.mark.parametrize("tool", ["prodigy", "label-studio", "doccano"])
@pytest.mark.parametrize(
    "given",
    [
        {"slurp_id": 1, "tokens": [{"surface": w} for w in ["a", "ann", "rome"]], "entities": [{"span": [0]}]},
        {"offsets": "words"},
    ],
)
def test_what_an_inputs_offsets_count_is_not_said_of_the_predictions(tool, given, tmp_path):
    model, output = lookup.saved(lookup.tagger(), tmp_path / "model"), tmp_path / "out.json"
    hs.predict(model, write_json_lines(tmp_path / "a.jsonl", [{"text": "a ann rome", **given}]), output, format=tool)
    assert entities(hs.load_tagged(output)) == [[("PER", "ann"), ("LOC", "rome")]]
