import csv
import io
import json

import pytest

import hf_structured as hs
from hf_structured.cli.main import main
from hf_structured.formats.readers.tagged import read_tagged
from hf_structured.formats.registry import FORMATS
from tests import lookup, tiny
from tests.commands import column_file, mistake_of, output_of, written


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return lookup.saved(lookup.tagger(), tmp_path_factory.mktemp("tagger"))


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_text_gives_json_lines_in_the_files_order(tagger, tmp_path, capsys):
    file = written(tmp_path / "in.txt", "ann!\n\n  a bob  lee, é rome\n")
    first, second = records(output_of(capsys, "predict", tagger, file, "--top-k", 2))
    assert (first["line"], first["tokens"], first["tags"]) == (1, ["ann", "!"], ["B-PER", "O"])
    assert (second["line"], second["text"]) == (3, "  a bob  lee, é rome")
    assert [(e["word"], e["start"], e["end"]) for e in second["entities"]] == [("bob  lee", 4, 12), ("rome", 16, 20)]
    assert len(second["top_k"]) == 2 and second["top_k"][0]["entities"] == second["entities"]
    _, second = records(output_of(capsys, "predict", tagger, file, "--ignore_labels", "PER"))
    assert set(second["tags"]) == {"O", "B-LOC"} and len(second["entities"]) == 1


def test_progress_goes_to_standard_error_unless_quiet(tagger, tmp_path, capsys):
    words = ["predict", tagger, str(written(tmp_path / "in.txt", "ann a\nb rome c\n"))]
    main(words)
    assert "2/2" in capsys.readouterr().err
    main([*words, "--quiet"])
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("ending", ["jsonl", "json", "csv", "tsv", "conll"])
def test_what_is_written_reads_back_as_tagged_text(ending, tagger, tmp_path, capsys):
    file = column_file(tmp_path / "in.conll", 'bob/O lee/O "/O ,/O #/O', "null/O é/O -/O oslo/O city/O")
    assert output_of(capsys, "predict", tagger, file, "--output", tmp_path / f"out.{ending}") == ""
    assert read_tagged(tmp_path / f"out.{ending}").rows == [
        {"tokens": ["bob", "lee", '"', ",", "#"], "tags": ["B-PER", "I-PER", "O", "O", "O"]},
        {"tokens": ["null", "é", "-", "oslo", "city"], "tags": ["O", "O", "O", "B-LOC", "I-LOC"]},
    ]


def test_a_spreadsheet_keeps_formulas_as_text(tagger, tmp_path, capsys):
    formulas, harmless = ["=1+1", "=", "@SUM(A1)", "+A1", "-2+3", " =A1", "\tx"], ["a=b", "-", "-1.5"]
    file = written(tmp_path / "in.jsonl", json.dumps({"tokens": formulas + harmless}))
    output_of(capsys, "predict", tagger, file, "--output", tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as sheet:
        assert [row["token"] for row in csv.DictReader(sheet)] == [f"'{cell}" for cell in formulas] + harmless
    assert "".join(FORMATS["tsv"].write([{"source": "=A1", "prediction": "=B1"}])).split()[2:] == ["'=A1", "'=B1"]
    with pytest.raises(ValueError, match="cannot hold"):
        list(FORMATS["conll"].write([{"line": 1, "tokens": ["\tx"], "tags": ["O"]}]))


def test_generated_text_stays_aligned_with_its_input(tmp_path, capsys):
    folder = lookup.saved(tiny.seq2seq("pegasus"), tmp_path / "model")
    file = written(tmp_path / "in.txt", "a\n\nrome city ann\n")
    text = output_of(capsys, "predict", folder, file, "--format", "txt", "--max_new_tokens", 3, "--source_prefix", "c ")
    expected = hs.pipeline("seq2seq", folder, max_new_tokens=3)(["c a", "", "c rome city ann"])
    assert text.splitlines() == [result["generated_text"] for result in expected] and text.strip()
    written(file, "a\n" + "b " * 70)
    assert "in.txt, line 2: The source has 71 tokens" in mistake_of(capsys, "predict", folder, file)


def test_classes_come_with_their_scores_from_the_whole_text(tmp_path, capsys):
    folder, texts = lookup.saved(tiny.classifier(), tmp_path / "model"), ["ann", "rome " * 69 + "b", "a b"]
    file = written(tmp_path / "in.csv", "id,body\n" + "".join(f"7,{text}\n" for text in texts))
    found = records(output_of(capsys, "predict", folder, file, "--text_column", "body"))
    expected = hs.pipeline("text-classification", folder)(texts)
    assert [(row["text"], row["label"]) for row in found] == [
        (t, e["label"]) for t, e in zip(texts, expected, strict=True)
    ]
    assert [row["score"] for row in found] == pytest.approx([row["score"] for row in expected])
    assert "text_column" in mistake_of(capsys, "predict", folder, file)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("MODEL", "required: FILE"),
        ("MODEL nothing.txt", "nothing.txt: no such file"),
        ("./nothing in.txt", "no model folder"),
        ("in.txt in.txt", "is a file"),
        (". in.txt", "no config.json"),
        ("base in.txt", "set --task"),
        ("MODEL in.txt --task seq2seq", "is a model for token-classification"),
        ("MODEL in.txt --output in.txt", "overwrite the input"),
        ("MODEL in.txt --output no/out.csv", "no folder no"),
        ("MODEL in.txt --output out.xlsx", "tells no format"),
        ("MODEL in.txt --format txt", "not as txt"),
        ("MODEL in.txt --format csv --top_k 2", "needs json"),
        ("MODEL in.txt --num_beams 2", "--num_beams is for seq2seq"),
        ("MODEL in.txt --batch_size 0", "at least 1"),
        ("MODEL in.txt --window 65", "positions for 64"),
        ("MODEL in.txt --ignore_labels per", "PER"),
        ("MODEL in.txt --encoding ascii", "not ascii"),
        ("MODEL in.txt --device gpu", "Cannot use the device"),
    ],
)
def test_a_mistake_gives_one_line(words, message, tagger, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "in.txt", "ann é\n")
    tiny.config("bert").save_pretrained("base")
    assert message in mistake_of(capsys, "predict", *(tagger if word == "MODEL" else word for word in words.split()))


def test_a_row_keeps_its_id_and_other_fields(tagger, tmp_path):
    row = {"id": 7, "text": "ann in  rome", "meta": {"weight": 1.5}, "tags": "mine", "spans": [[0, 3, "X"]]}
    (record,) = hs.predict(tagger, written(tmp_path / "in.jsonl", json.dumps(row)))
    assert record.items() >= {"id": 7, "meta": row["meta"], "input_tags": "mine", "input_spans": row["spans"]}.items()
    hs.predict(tagger, tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    (again,) = hs.predict(tagger, tmp_path / "out.jsonl")
    assert (again["id"], again["text"], again["entities"]) == (7, row["text"], record["entities"])


def test_a_folder_and_standard_input(tagger, tmp_path, capsys, monkeypatch):
    (tmp_path / "in" / "more").mkdir(parents=True)
    for name, text in (("a.txt", "ann a\nb c"), ("more/b.txt", "rome"), ("empty.txt", ""), (".hidden", "bob")):
        written(tmp_path / "in" / name, text)
    monkeypatch.chdir(tmp_path)
    found = [(r["file"], r["line"], r["text"]) for r in records(output_of(capsys, "predict", tagger, "in"))]
    assert found == [("in/a.txt", 1, "ann a"), ("in/a.txt", 2, "b c"), ("in/more/b.txt", 1, "rome")]
    assert [r["text"] for r in hs.predict(tagger, "in", input_format="document")] == ["ann a\nb c", "rome"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b'{"id": 3, "text": "bob"}\n')))
    main(["predict", tagger, "-"])
    printed = capsys.readouterr()
    assert records(printed.out)[0]["id"] == 3 and "standard input (jsonl)" in printed.err


@pytest.mark.parametrize("kind", ["doccano", "label-studio", "prodigy", "brat"])
def test_the_least_certain_texts_are_exported_for_correction(kind, tagger, tmp_path, capsys):
    file = written(tmp_path / "in.txt", "ann a\nlee in rome\nb c\n")  # lee wants to continue a name that is not there
    lowest = sorted(hs.predict(tagger, file), key=lambda record: min(record["tag_scores"]))
    words = ["predict", tagger, file, "--format", kind, "--output", tmp_path / "out", "--uncertain_first", "--limit", 2]
    output_of(capsys, *words)
    corpus = read_tagged(tmp_path / "out")
    assert lowest[0]["line"] == 2 and corpus.format == kind
    assert [(row["tokens"], row["tags"]) for row in corpus.rows] == [(r["tokens"], r["tags"]) for r in lowest[:2]]
    if kind == "brat":
        assert "may hold corrections" in mistake_of(capsys, *words)


@pytest.mark.parametrize(
    ("given", "name"), [("", "seq.in"), ("", "seq.out"), ("seq.in", "seq.out"), ("*.txt", "a.txt"), ("a.ann", "a.txt")]
)
def test_an_input_is_never_overwritten(given, name, tagger, tmp_path, capsys):
    for file in ("seq.in", "seq.out", "a.txt", "a.ann"):
        written(tmp_path / file, "O")
    words = ["predict", tagger, tmp_path / given, "--output", tmp_path / name, "--format", "jsonl"]
    assert "overwrite the input" in mistake_of(capsys, *words)
    assert "overwrite" in mistake_of(capsys, "predict", tagger, tmp_path, "--output", f"{tagger}/config.json")


def test_a_failed_write_leaves_the_earlier_output(tagger, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_structured.formats.readers.inputs.PIECE_ROWS", 1)
    file = written(tmp_path / "in.jsonl", '{"tokens": ["ann"]}\n{"tokens": ["a\\tb"]}')
    with pytest.raises(ValueError, match="cannot hold"):
        hs.predict(tagger, file, written(tmp_path / "out.conll", "earlier"))
    assert (tmp_path / "out.conll").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"in.jsonl", "out.conll"}


def test_answers_leave_before_the_input_is_read_to_its_end(tagger, monkeypatch):
    monkeypatch.setattr("hf_structured.formats.readers.inputs.PIECE_ROWS", 2)
    source = io.BytesIO(b"ann a b\n" * 500_000)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(source))
    assert len(hs.predict(tagger, "-", limit=3)) == 3
    assert source.tell() < 500_000


def test_a_line_past_the_limit_is_refused_before_the_model_loads(tagger, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_structured.workflows.saved_model.pipeline", None)
    with pytest.raises(ValueError, match=r"line 2: .* more than 1,000,000 words"):
        hs.predict(tagger, written(tmp_path / "in.txt", "ann a\n" + "a " * 1_000_001))
    monkeypatch.setattr("hf_structured.workflows.predict.SavedModel", None)
    with pytest.raises(ValueError, match="line 2: the line has more than 10,000,000 characters"):
        hs.predict(tagger, written(tmp_path / "in.txt", "ann a\n" + "a" * 11_000_000))
