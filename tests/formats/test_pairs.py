import json

import pytest

from hf_structured.formats.readers.labelled import read_labelled
from hf_structured.formats.readers.pairs import load_pairs, read_pairs
from tests.formats.reading import read_sources

ROWS = [{"source": "null", "references": ["NA", "1.50"]}, {"source": 'say "hi", Ada', "references": ['"Hallo"']}]
PAIRS = [("null", "NA"), ('say "hi", Ada', '"Hallo"'), ("null", "1.50")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)
CSV = 'null,NA\n"say ""hi"", Ada","""Hallo"""\nnull,1.50\n'
TRANSLATIONS = [{"id": 1, "translation": {"de": target, "en": source}} for source, target in PAIRS]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.tsv", TSV, {}),
        ("a.txt", "\ufeffSource\tTarget\r\n" + TSV.replace("\n", "\t\r\n\r\n"), {}),
        ("a.tsv", 'null\tNA\n"say ""hi"", Ada"\t"""Hallo"""\nnull\t1.50\n', {}),
        ("a.tsv", TSV.replace("\n", "\tcredit\n"), {"source_column": 1, "target_column": "2"}),
        ("a.csv", "source,target\n" + CSV, {}),
        ("a.csv", "mr,ref\n" + CSV, {"source_column": 1, "target_column": 2}),
        ("a.csv", "en,de\n" + CSV, {"source_column": "en"}),
        ("a.csv", CSV, {"source_column": 1, "target_column": 2}),
        ("a.csv", 'id;source;ref1;ref2\n1;null;NA;1.50\n2;say "hi", Ada;"""Hallo""";\n', {}),
        ("a.tsv", 'null\tNA\t1.50\nsay "hi", Ada\t"Hallo"\t\n', {"source_column": 1, "target_column": "2,3"}),
        ("a.json", json.dumps(ROWS).replace('"1.50"', "1.50"), {}),
        ("a.jsonl", "\n".join(map(json.dumps, TRANSLATIONS)), {"source_column": "en"}),
        ("a.jsonl", "\n".join(map(json.dumps, TRANSLATIONS)), {"target_column": "translation.de"}),
    ],
)
def test_every_layout_gives_the_same_rows(save, name, text, options):
    assert read_pairs(save(name, text), **options).rows == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "one line\nanother\n", "no TAB-separated columns"),
        ("a.tsv", "source\ttarget\none\ntwo\n", "line 2: column target is empty"),
        ("a.tsv", "one\tuno\ntwo\nthree\n", "on most lines, so their answers are missing"),
        ("a.tsv", TSV + "alone\n", "line 4: expected 2 columns but found 1"),
        ("a.tsv", TSV + "a\tb\tc\n", "line 4: expected 2 columns but found 3"),
        ("a.tsv", TSV + "a\t\n", "line 4: column 2 is empty"),
        ("a.tsv", 'a\tb\nc\t"d\ne\tf"\ng\n', "line 4: expected 2 columns"),
        ("a.tsv", TSV.replace("\n", "\tcredit\n"), r"Set target_column|Set source_column"),
        ("a.csv", "en,de\n" + CSV, r"Set source_column and target_column.*1 \('en'"),
        ("a.csv", 'source,target\na,"b\nc,d\n', "line 2: broken quotes"),
        ("a.jsonl", json.dumps(TRANSLATIONS[0]), r"which column is the source.*translation.de \('NA'\)"),
        ("a.jsonl", '{"source": "a", "target": []}', "line 1: column target is empty"),
        ("a.jsonl", '{"source": "a", "id": 7}', "no column named target"),
    ],
)
def test_faults_are_named(save, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_pairs(save(name, text))


def test_a_spreadsheet_cell_may_hold_a_line_break(save):
    corpus = read_pairs(save("a.tsv", 'source\ttarget\na\t"b\nc"\nd\te\n'))
    assert (corpus.rows[0]["references"], corpus.lines) == (["b\nc"], [2, 4])


def test_aligned_files_keep_a_row_for_each_line(save):
    source, first, second = save("en", "a\n\na\u2028b\na\n"), save("de", "x\ty\n\nz\nw\n\n"), save("de2", "p\n\n\nq")
    corpus = read_pairs(source, [first, second])
    assert [row["references"] for row in corpus.rows] == [["x\ty", "p"], ["z"], ["w", "q"]]
    assert corpus.lines == read_sources(source).lines == [1, 3, 4]
    with pytest.raises(ValueError, match="de2, line 3: blank"):
        read_pairs(source, second)
    with pytest.raises(ValueError, match=r"has 4 lines but .*short has 1"):
        read_pairs(source, save("short", "x\n"))


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("a.txt", "a, b\nsource\n", None),
        ("a.txt", "a, b\tx\nsource\ty\n", None),
        ("a.tsv", "source\na, b\nsource \n", None),
        ("a.csv", "source\na, b\nsource\n", None),
        ("a.csv", 'Text\n"a, b"\nsource\n', None),
        ("a.csv", 'id,en\n1,"a, b"\n2,source\n', "en"),
        ("a.jsonl", '{"source": "a, b"}\n{"source": "source"}\n', None),
    ],
)
def test_sources_without_gold(save, name, text, column):
    assert read_sources(save(name, text), source_column=column).rows == [{"source": "a, b"}, {"source": "source"}]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", "Label;Text\n1.0;null\n0.0;so, so\n", {}),
        ("a.tsv", "sentence\tlabel\nnull\t1\nso, so\t0\n", {}),
        ("a.tsv", "1\tnull\n0\tso, so\n", {"text_column": 2, "label_column": 1}),
        ("a.csv", 'review,stars\nnull,1\n"so, so",0\n', {"text_column": "review", "label_column": "stars"}),
        ("a.jsonl", '{"text": "null", "label": 1}\n{"text": "so, so", "label": ["0"]}', {}),
    ],
)
def test_labelled_text(save, name, text, options):
    rows = read_labelled(save(name, text), **options).rows
    assert rows == [{"text": "null", "label": "1"}, {"text": "so, so", "label": "0"}]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "review,stars\ngood,1\n", "Set text_column and label_column"),
        ("a.csv", "text,label\ngood,1\nbad,\n", "line 3: column label is empty"),
        ("a.jsonl", '{"text": "a", "label": ["x", "y"]}', "line 1: column label should be text"),
    ],
)
def test_labelled_faults_are_named(save, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_labelled(save(name, text))


def test_datasets(save):
    import datasets

    assert load_pairs(save("a.tsv", TSV)).to_list() == ROWS
    assert read_pairs(datasets.Dataset.from_list(TRANSLATIONS), source_column="en").rows == ROWS
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"]))
    dataset = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, -1]}, features)
    assert read_labelled(dataset.select([0])).rows == [{"text": "a", "label": "good"}]
    with pytest.raises(ValueError, match="row 2: -1 is not one of the 2 named labels"):
        read_labelled(dataset)


def test_decomposed_accents_are_composed(save):
    expected = [{"source": "é", "references": ["ü"]}]
    assert read_pairs(save("a.tsv", "e\u0301\tu\u0308")).rows == expected
    assert read_pairs(save("a", "e\u0301"), save("b", "u\u0308")).rows == expected
