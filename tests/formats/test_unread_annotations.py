"""Relations and the like are counted by `inspect`, and never left dangling in what `predict` writes."""

import json

import pytest

import hf_structured as hs
from hf_structured.cli.main import main
from tests import lookup
from tests.formats.test_kinds import WEBANNO

ENTITIES = [
    {"id": 7, "start_offset": 0, "end_offset": 3, "label": "PER"},
    {"id": 8, "start_offset": 8, "end_offset": 11, "label": "PER"},
]
RESULTS = [
    {"type": "labels", "value": {"start": 0, "end": 3, "labels": ["PER"]}},
    {"type": "relation", "from_id": "a", "to_id": "b"},
    {"type": "choices", "value": {"choices": ["x"]}},
]
FILES = {
    "a.ann": (
        "T1\tPER 0 3\tAda\nT2\tPER 8 11\tBob\nR1\tMet Arg1:T1 Arg2:T2\n*\tSame T1 T2\nE1\tPER:T1\nA1\tUnsure T1\n",
        {"2 relation(s)": [3, 4], "1 event(s)": [5], "1 attribute(s)": [6]},
    ),
    "doccano.jsonl": (
        json.dumps({"text": "Ada met Bob", "entities": ENTITIES, "relations": [{"from_id": 7, "to_id": 8}] * 12}),
        {"12 relation(s)": [1] * 12},
    ),
    "studio.json": (
        json.dumps([{"data": {"text": "Ada met Bob"}, "annotations": [{"result": RESULTS}]}]),
        {"1 relation(s)": [1], "1 choices result(s)": [1]},
    ),
    "a.pubtator": (
        "1|t|Ada met Bob\n1\t0\t3\tAda\tPER\tQ1\n1\tMet\tQ1\tQ2\n",
        {"1 concept id(s)": [2], "1 relation(s)": [3]},
    ),
    "webanno.tsv": (
        WEBANNO.replace("value\n", "value\n#T_RL=custom.Link|label|BT_NamedEntity\n").replace(
            "LOC[2]\n", "LOC[2]\tin|near\t1-2|1-2\n"
        ),
        {"1 POS span(s)": [8], "2 Link relation(s)": [10, 10]},
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_inspect_counts_what_is_not_read(name, save, capsys):
    save("a.txt", "Ada met Bob")
    text, expected = FILES[name]
    path = save(name, text)
    main(["inspect", "--task", "span-classification", "--train_file", str(path)])
    printed = capsys.readouterr().out
    assert all(f"{what} are not read" in printed for what in expected)
    warnings = hs.inspect(task="span-classification", train_file=str(path))["splits"]["train"]["reader_warnings"]
    unread = [warning for warning in warnings if "are not read" in warning["text"]]
    assert [(w["count"], w["lines"]) for w in unread] == [(len(lines), lines) for lines in expected.values()]


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """A tagger, a text, and where the first two of its entities and a word outside them stand."""
    model = lookup.saved(lookup.tagger(), tmp_path_factory.mktemp("tagger"))
    text = "ann met rome"
    first, second = ((entity["start"], entity["end"]) for entity in hs.pipeline("ner", str(model))(text))
    return model, text, [first, second, (4, 7)]


def test_doccano_keeps_the_relations_whose_spans_survive(tagged, save, tmp_path):
    model, text, places = tagged
    spans = [
        {"id": number, "start_offset": start, "end_offset": end, "label": "X"}
        for number, (start, end) in zip((5, 9, 1), places, strict=True)
    ]
    kept, lost = {"id": 1, "from_id": 5, "to_id": 9, "type": "in"}, {"id": 2, "from_id": 5, "to_id": 1, "type": "does"}
    rows = [{"text": text}, {"text": text, "entities": spans, "relations": [kept, lost]}]
    path = save("0.jsonl", "\n".join(map(json.dumps, rows)))
    for name in ("1.jsonl", "2.jsonl"):
        hs.predict(model, path, path := tmp_path / name, format="doccano")
        bare, row = map(json.loads, path.read_text().splitlines())
        assert [(e["id"], e["start_offset"], e["end_offset"]) for e in row["entities"]] == [(5, 0, 3), (9, 8, 12)]
        assert (row["relations"], row["input_relations"], bare["relations"]) == ([kept], [kept, lost], [])
        assert len({entity["id"] for entity in bare["entities"]}) == 2
        assert hs.load_tagged(path)[1]["tags"].count("O") == 1


def test_prodigy_keeps_the_relations_whose_spans_survive(tagged, save, tmp_path):
    model, text, places = tagged
    first, second, other = ({"start": start, "end": end, "label": "X"} for start, end in places)
    relations = [{"head_span": first, "child_span": child, "label": "R"} for child in (second, other)]
    path = save("a.jsonl", json.dumps({"text": text, "spans": [first, second, other], "relations": relations}))
    hs.predict(model, path, tmp_path / "b.jsonl", format="prodigy")
    row = json.loads((tmp_path / "b.jsonl").read_text())
    assert [(r["head"], r["child"], [r["head_span"], r["child_span"]]) for r in row["relations"]] == [
        (0, 2, row["spans"])
    ]
