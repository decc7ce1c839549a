"""Each format, by its tool's documentation, and what all of them share."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from hf_structured.formats.io import files
from hf_structured.formats.kinds import sheets
from hf_structured.formats.readers.inputs import token_inputs
from hf_structured.formats.readers.labelled import read_labelled
from hf_structured.formats.readers.nested import read_nested
from hf_structured.formats.readers.pairs import read_pairs, read_prompts
from hf_structured.formats.readers.tagged import load_tagged, read_tagged
from hf_structured.formats.splits import Sources
from hf_structured.formats.tables import table as tables
from tests.formats.reading import entities, read_sources, read_tokens

FAULTS = Path(__file__).parent / "faults"
TEXT = "Bank of England grew"
ORG, LOC = ({"start": start, "end": 15, "label": label} for start, label in ((0, "ORG"), (8, "LOC")))
WEBANNO = """#FORMAT=WebAnno TSV 3.3
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS|PosValue
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value

#Text=😊 Bank of England pro_EU
1-1\t0-2\t😊\t_\t_\t_
1-2\t3-7\tBank\tNN\t*[1]\tORG[1]
1-3\t8-10\tof\t_\t*[1]\tORG[1]
1-4\t11-18\tEngland\t_\t*[1]|*[2]\tORG[1]|LOC[2]
1-5\t19-25\tpro\\_EU\t_\t_\t_
1-5.1\t23-25\tEU\t_\t*\tbig\\_ORG
"""


def nested(corpus):
    return [[(s["label"], " ".join(row["tokens"][s["start"] : s["end"]])) for s in row["spans"]] for row in corpus.rows]


def lines(*records):
    return "\n".join(map(json.dumps, records))


def test_overlapping_spans_are_kept_flattened_or_refused(caplog):
    rows = [{"text": TEXT, "spans": [LOC, ORG, {"start": 8, "end": 20, "label": "X"}]}]
    assert nested(read_nested(rows)) == [[("ORG", "Bank of England"), ("X", "England grew"), ("LOC", "England")]]
    assert entities(read_tagged(rows, overlaps="longest")) == [[("ORG", "Bank of England")]]
    assert "only the longest are kept: row 1" in caplog.text
    with pytest.raises(ValueError, match=r"overlaps to longest.*span-classification"):
        read_tagged(rows)
    assert nested(read_nested([{"tokens": ["a", "b"], "tags": ["O", "S-X"]}])) == [[("X", "b")]]


@pytest.mark.parametrize(
    ("records", "options", "words"),
    [
        ([{"text": "🎉 Ada ran", "label": [[2, 5, "X"]]}], {}, ["Ada"]),
        ([{"text": "🎉 Ada ran", "label": [[3, 6, "X"]]}], {}, ["Ada"]),
        ([{"text": "🎉🎉 a b", "spans": [[5, 6, "X"]]}], {}, ["b"]),
        ([{"text": "🎉🎉 a b", "spans": [{"start": 5, "end": 6, "label": "X", "text": "a"}]}], {}, ["a"]),
        ([{"text": "🎉🎉 a b", "label": [[5, 6, "X"]]}], {"offsets": "characters"}, ["b"]),
        ([{"text": "🎉🎉 a b", "label": [[5, 6, "X"]]}, {"text": "🎉 Ada", "label": [[2, 5, "X"]]}], {}, ["b", "Ada"]),
        ([{"text": "ab c d", "tokens": ["ab", "c", "d"], "spans": [[0, 2, "X"]]}], {}, ["ab"]),
        ([{"text": "ab c d", "tokens": ["ab", "c", "d"], "spans": [[0, 2, "X"]]}], {"offsets": "words"}, ["ab c"]),
        ([{"tokens": ["ab", "c", "d"], "spans": [[0, 2, "X"]]}], {}, ["ab c"]),
    ],
)
def test_what_offsets_count(records, options, words):
    assert entities(read_tagged(records, **options)) == [[("X", word)] for word in words]


def test_offsets_count_in_the_text_as_it_was_annotated():
    for start in (5, 6):  # before and after the accent came apart
        assert entities(read_tagged([{"text": "Jose\u0301 ran", "label": [[start, start + 3, "X"]]}])) == [
            [("X", "ran")]
        ]


def test_labels_that_are_spelt_almost_alike_are_reported(caplog):
    read_tagged([{"tokens": ["a", "b", "c"], "tags": ["B-LOC", "I-LOC", "B-PER"]}])
    assert not caplog.messages
    read_nested([{"text": "a b", "label": [[0, 1, "LOC"], [2, 3, "loc."]]}])
    read_labelled([{"text": "a", "label": "Good"}, {"text": "b", "label": "good"}])
    assert "'LOC' and 'loc.'" in caplog.messages[0] and "'Good' and 'good'" in caplog.messages[1]


@pytest.mark.parametrize("title", ["", "sep=,\n", "Report\n\n"])
def test_a_sheet_of_one_column_may_have_a_title(title, save):
    assert read_sources(save("a.csv", title + "text\na, b\tc\n")).rows == [{"source": "a, b\tc"}]


def test_offsets_that_fit_no_count_are_refused():
    with pytest.raises(ValueError, match=r"row 1: .*Set offsets"):
        read_tagged([{"text": "🎉 Parisians", "label": [[4, 7, "X"]]}])


def test_prodigy_gives_only_what_was_accepted(caplog):
    task = {"text": TEXT, "spans": [LOC], "answer": "accept"}
    rows = [
        task | {"spans": [ORG | {"answer": "reject"}, LOC]},
        task | {"_view_id": "ner"},
        task | {"answer": "ignore"},
    ]
    assert entities(read_tagged(rows)) == [[("LOC", "England")]]
    assert [word in caplog.text for word in ("rejected spans", "yes-or-no", "rejected or skipped")] == [True] * 3
    assert read_tagged(rows, partial_labels=True).rows[1]["tags"] == ["?", "?", "B-LOC", "?"]
    with pytest.raises(ValueError, match=r"no examples.*yes-or-no"):
        read_tagged(rows[1:])
    classes = [{"text": text, "label": "GOOD", "answer": answer} for text, answer in (("a", "reject"), ("b", "accept"))]
    assert read_labelled(classes).rows == [{"text": "b", "label": "GOOD"}]


@pytest.mark.parametrize("ending", ["json", "csv"])
def test_label_studios_flat_exports(ending, save, caplog):
    def export(*rows):
        keys = ["id", "annotation_id", "annotator", "text", "ner"]
        if ending == "json":
            return save("a.json", json.dumps([dict(zip(keys, row, strict=False)) for row in rows]))
        cells = ([json.dumps(c) if isinstance(c, list) else str(c or "") for c in row] for row in (keys, *rows))
        return save("a.csv", "".join(",".join('"' + c.replace('"', '""') + '"' for c in row) + "\n" for row in cells))

    bank, land = ({"start": a, "end": b, "text": TEXT[a:b], "labels": ["X"]} for a, b in ((0, 4), (8, 15)))
    rows = [(1, 7, 1, TEXT, [bank, land]), (1, 8, 2, TEXT, [land, bank]), (2, None, None, "Later"), (3, 9, 1, "None")]
    corpus = read_tagged(export(*rows))
    assert (entities(corpus), corpus.format) == ([[("X", "Bank"), ("X", "England")], []], "label-studio")
    assert "left out 1 text(s) that were skipped or not yet annotated" in caplog.text
    assert len(read_tokens(export(*rows)).rows) == 3
    with pytest.raises(ValueError, match="task 1 has annotations that disagree"):
        read_tagged(export(*rows, (1, 10, 3, TEXT)))


def test_label_studio_takes_the_ground_truth_and_never_an_exports_predictions():
    result = [{"value": {"start": 0, "end": 4, "labels": ["X"]}}]
    judged = {"data": {"body": TEXT}, "annotations": [{"result": []}, {"result": result, "ground_truth": True}]}
    waiting = {"data": {"body": TEXT}, "annotations": [], "predictions": [{"result": result}]}
    assert entities(read_tagged([judged, waiting], token_column="data.body")) == [[("X", "Bank")]]
    chosen = {"data": {"text": "a"}, "annotations": [{"result": [{"value": {"choices": ["good"]}}]}]}
    assert read_labelled([chosen]).rows == [{"text": "a", "label": "good"}]


def test_webanno_layers_stacks_and_parts_of_words(save):
    path = save("a.tsv", WEBANNO)
    assert nested(read_nested(path)) == [[("ORG", "Bank of England"), ("LOC", "England"), ("big_ORG", "EU")]]
    assert entities(read_tagged(path, "PosValue")) == [[("NN", "Bank")]]
    assert read_tokens(path).rows[0]["tokens"] == ["😊", "Bank", "of", "England", "pro_EU"]
    with pytest.raises(ValueError, match=r"POS\.PosValue, NamedEntity\.identifier"):
        read_tagged(path, "colour")


def test_a_brat_folder_and_its_archive(save, tmp_path, caplog):
    (tmp_path / "corpus").mkdir()
    save("corpus/annotation.conf", "[entities]\nORG\n")
    save("corpus/a.txt", "Blue\r\nMill and red or old roofs")
    save(
        "corpus/a.ann",
        "T1\tORG 0 4;6 10\tBlue Mill\nT2\tX 15 18;26 31\tred roofs\nR1\tOwns Arg1:T1 Arg2:T2\n#1\tNote T1",
    )
    save("corpus/b.txt", "\ufeffSo\r\nAda"), save("corpus/b.ann", "T1\tPER 3 6\tAda\n")
    save("corpus/c.txt", "Nobody"), save("corpus/c.ann", "")
    expected = [[("ORG", "Blue Mill"), ("X", "red"), ("X", "roofs")], [("PER", "Ada")], []]
    corpus = read_tagged(tmp_path / "corpus", gaps="split")
    assert (entities(corpus), len({row["document"] for row in corpus.rows})) == (expected, 3)
    assert "with a gap" in caplog.text
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("datasets.config.DOWNLOADED_DATASETS_PATH", tmp_path / "cache")
        for kind in ("zip", "gztar"):
            archive = shutil.make_archive(tmp_path / "all", kind, tmp_path / "corpus")
            assert entities(read_tagged(archive, gaps="split")) == expected
    save("corpus/d.txt", "Not annotated")
    with pytest.raises(ValueError, match=r"d\.txt has no d\.ann"):
        read_tagged(tmp_path / "corpus", gaps="split")
    assert len(read_tokens(tmp_path / "corpus").rows) == 4


def test_m2_gives_a_reference_for_each_annotator(save):
    edits = ["0 1|||U|||-NONE-", "2 2|||M|||the||a", "-1 -1|||noop|||-NONE-", "1 2|||UNK|||see"]
    text = "S so see cat\n" + "".join(f"A {e}|||REQUIRED|||-NONE-|||{n}\n" for e, n in zip(edits, "0012", strict=True))
    assert [row["references"] for row in read_pairs(save("a.txt", text + "\nS fine\n")).rows] == [
        ["see the cat", "so see cat", "so see cat"],
        ["fine"],
    ]


def test_chats_and_prompts(save):
    turns = [{"from": who, "value": text} for who, text in zip(["human", "gpt"] * 2, "abcd", strict=True)]
    chat = {"id": 7, "source": "web", "conversations": turns}
    corpus = read_pairs([chat])
    assert corpus.rows == [
        {"source": "a", "references": ["b"]},
        {"source": "user: a\nassistant: b\nuser: c", "references": ["d"]},
    ]
    assert corpus.fields[0] == {"id": 7, "input_source": "web"}
    messages = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]
    assert read_prompts([chat]).to_dataset().to_list() == [{"messages": messages, "id": 7, "source": "web"}]
    assert read_sources(save("a.jsonl", lines(chat)), keep_messages=True).rows == [{"messages": messages[:3]}]
    rows = [{"prompt": "2+2= ", "completion": " 4"}, {"prompt": "2+2= "}]
    assert read_prompts(rows).rows == rows
    alpaca = [{"instruction": "Sing.", "input": "", "output": "La", "text": "the whole template"}]
    assert read_pairs(alpaca).rows == [{"source": "Sing.", "references": ["La"]}]
    with pytest.raises(ValueError, match="source_column"):
        read_pairs([{"question": "Who?", "context": "Ada did.", "answer": "Ada"}])


def test_a_workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("data")
    for row in (["Survey"], [], ["Sentence", "Word", "Tag"], [1, "Ada", "B-PER"], [None, 1.5, "O"], [2, 2020, "O"]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    corpus = read_tagged(tmp_path / "a.xlsx")
    assert ([row["tokens"] for row in corpus.rows], corpus.lines) == ([["Ada", "1.5"], ["2020"]], [4, 6])
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="more than one sheet"):
        read_tagged(tmp_path / "a.xlsx")


def test_a_spacy_file(tmp_path):
    spacy = pytest.importorskip("spacy")
    vocabulary = spacy.vocab.Vocab()
    doc = spacy.tokens.Doc(vocabulary, ["🎉", " ", "New", "York", "'s"], ents=["O", "O", "B-LOC", "I-LOC", "O"])
    doc.spans["sc"] = [spacy.tokens.Span(doc, 2, 5, "A"), spacy.tokens.Span(doc, 3, 4, "B")]
    spacy.tokens.DocBin(docs=[doc, spacy.tokens.Doc(vocabulary, ["Unannotated"])]).to_disk(tmp_path / "a.spacy")
    assert read_tagged(tmp_path / "a.spacy").rows == [
        {"tokens": ["🎉", "New", "York", "'s"], "tags": ["O", "B-LOC", "I-LOC", "O"], "document": "1"}
    ]
    assert nested(read_nested(tmp_path / "a.spacy", "sc"))[0] == [("A", "New York 's"), ("B", "York")]


@pytest.mark.parametrize(
    ("name", "read", "kind"),
    [
        ("webanno.tsv", read_tagged, "webanno"),
        ("pubtator.txt", read_tagged, "pubtator"),
        ("cluener.json", read_tagged, "cluener"),
        ("spacy-pairs.json", read_tagged, "spacy-json"),
        ("brat.ann", read_tagged, "brat"),
        ("word-pos.csv", read_tagged, "csv"),
        ("m2.m2", read_pairs, "m2"),
        ("chat.jsonl", read_pairs, "chat"),
        ("instruction-dropped.json", read_pairs, "alpaca"),
        ("map-column.parquet", read_pairs, "parquet"),
    ],
)
def test_a_format_is_told_gzipped_and_can_be_named(name, read, kind, tmp_path):
    for file in FAULTS.glob(name.split(".")[0] + ".*"):
        (tmp_path / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    plain, packed = read(FAULTS / name), read(tmp_path / f"{name}.gz")
    assert (packed.rows, packed.format) == (plain.rows, kind)
    if kind != "brat":
        assert read(shutil.copy(FAULTS / name, tmp_path / f"{name.split('.')[0]}.dat"), format=kind).rows == plain.rows
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress((FAULTS / name).read_bytes())[:-9])
    with pytest.raises(ValueError, match=r"cannot be unpacked|not a whole"):
        read(tmp_path / f"{name}.gz")


def test_several_files_make_one_split(save, tmp_path):
    first, second = save("1.conll", "-DOCSTART-\n\na B-X\n"), save("2.conll", "-DOCSTART-\n\nb O\n")
    other = save("3.jsonl", lines({"text": "c", "label": [[0, 1, "Y"]]}))
    corpus = Sources(train_file=["*.conll", "3.jsonl"], data_dir=str(tmp_path)).load(read_tagged, None, {})["train"]
    assert corpus == read_tagged(tmp_path) == read_tagged([first, second, other])
    assert (entities(corpus), corpus.format) == ([[("X", "a")], [], [("Y", "c")]], "conll, doccano")
    assert corpus.rows[0]["document"] != corpus.rows[1]["document"]
    assert corpus.subset([1]).place(0, "") == f"{second}, line 3"
    for name in ("1.en", "2.en", "1.de", "2.de"):
        save(name, name)
    assert read_pairs(tmp_path / "*.en", tmp_path / "*.de").rows[1] == {"source": "2.en", "references": ["2.de"]}
    assert read_labelled(tmp_path / "*.en", target_path=tmp_path / "*.de").rows[1] == {"text": "2.en", "label": "2.de"}
    with pytest.raises(FileNotFoundError, match=r"\*\.csv: no such file"):
        read_tagged(tmp_path / "*.csv")


def test_rows_keep_their_documents_and_other_fields(save):
    row = {"tokens": ["a"], "tags": ["O"]}
    records = [row | {"id": 1, "doc_id": "x", "meta": {"weight": 0.50}}, row | {"id": "b", "input_ids": [5]}]
    assert load_tagged(save("a.jsonl", lines(*records))).to_list() == [
        row | {"document": "x", "id": "1", "doc_id": "x", "meta": {"weight": 0.5}, "input_input_ids": None},
        row | {"document": None, "id": "b", "doc_id": None, "meta": None, "input_input_ids": [5]},
    ]
    sheet = read_tagged(save("a.csv", "sentence_id,genre,n,word,tag\n1,news,1,a,O\n,,2,b,O\n2,blog,1,c,O\n"))
    assert sheet.fields == [{"sentence_id": "1", "genre": "news"}, {"sentence_id": "2", "genre": "blog"}]
    marked = read_tagged(save("a.txt", "a O\n\n-DOCSTART- O\n\nb O\n\nc O\n\n# newdoc id = z\nd O\n"))
    assert [row["document"] for row in marked.rows] == ["1", "2", "2", "z"]


ROWS = [
    {"tokens": [f"w{n}", "#", '"', "x"][: 2 + n % 3], "tags": ["B-X", "O", "O", "O"][: 2 + n % 3]} for n in range(60)
]
WORDS = [(n, i + 1, *pair) for n, row in enumerate(ROWS) for i, pair in enumerate(zip(*row.values(), strict=True))]
LARGE = {
    "a.conll": "".join(f"{f'{chr(10)}# id = {n}{chr(10)}' * (i == 1)}{w}\t{t}\n" for n, i, w, t in WORDS),
    "b.conll": "".join(f"{i} {word} {tag}\n" for _, i, word, tag in WORDS),
    "a.csv": "sentence,word,tag\n"
    + "".join(f'{n if i == 1 else ""},"{w * (1 + (w == chr(34)))}",{t}\n' for n, i, w, t in WORDS),
    "a.jsonl": lines(*ROWS),
    "a.json": json.dumps(ROWS, indent=1),
}


@pytest.mark.parametrize("name", LARGE)
def test_where_blocks_end_changes_nothing(name, save, monkeypatch):
    whole = read_tagged(path := save(name, LARGE[name]))
    assert whole.rows == ROWS
    monkeypatch.setattr("hf_structured.formats.readers.inputs.PIECE_ROWS", 25)
    for size in range(7, 14):
        monkeypatch.setattr(files, "BLOCK", 100 + size)
        monkeypatch.setattr(sheets, "_ROWS", size)
        monkeypatch.setattr(tables, "RECORDS", size)
        assert read_tagged(path) == whole
        assert [piece.lines for piece in token_inputs(path)] == [whole.lines[at : at + 25] for at in (0, 25, 50)]


def test_a_line_past_the_limit_is_refused_unless_it_is_a_json_array(save, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 50)
    monkeypatch.setattr(files, "MAX_CHARACTERS", 101)
    assert read_tagged(save("a.json", json.dumps(ROWS))).rows == ROWS
    with pytest.raises(ValueError, match="line 2: the line has more than 101 characters"):
        read_tokens(save("a.txt", "Fine here\n" + "a " * 5000))
