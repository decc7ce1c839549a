import json

import pytest

from hf_structured.formats.readers.tagged import load_tagged, read_tagged
from tests.formats.reading import read_tokens

ROWS = [
    {"tokens": ["Ada", "Byron", "1.50"], "tags": ["B-PER", "I-PER", "O"]},
    {"tokens": ["#", "null", "NA"], "tags": ["O", "O", "B-LOC"]},
]
COLUMNS = "Ada B-PER\nByron I-PER\n1.50 O\n\n# O\nnull O\nNA B-LOC\n"
TABS = COLUMNS.replace(" ", "\t")
SHEET = "sentence_id,word,tag\n1,Ada,B-PER\n1,Byron,I-PER\n1,1.50,O\n2,#,O\n2,null,O\n2,NA,B-LOC\n"
NUMBERED = "1\tAda\tB-PER\n2\tByron\tI-PER\n3\t1.50\tO\n\n1\t#\tO\n2\tnull\tO\n3\tNA\tB-LOC\n"
CONLLU = "# text = Don't\n1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_\n" + "".join(
    f"{number}\t{form}\t_\t{upos}\t{xpos}\t_\t0\troot\t_\tSpaceAfter=No|name={name}\n"
    for number, form, upos, xpos, name in [
        (1, "Do", "AUX", "VB", "O"),
        (2, "(", "PUNCT", "-LRB-", "B-X"),
        ("2.1", "go", "VERB", "VB", "O"),
    ]
)
SAME_ROWS = {
    "spaces.txt": COLUMNS,
    "tabs.conll": TABS,
    "windows.txt": "\ufeff" + COLUMNS.replace("\n", "\r\n").rstrip(),
    "loose.txt": "\n" + COLUMNS.replace(" ", "   ").replace("\n", " \n") + "\n\n",
    "tab_separator.tsv": TABS.replace("\n\n", "\n\t\n\n"),
    "mixed.tsv": TABS.replace("Ada\t", "Ada\t\t").replace("null\t", "null "),
    "docstart.txt": "-DOCSTART- -X- -X- O\n\n" + COLUMNS,
    "comments.txt": "# notes\n# text = Ada Byron\n" + COLUMNS.replace("\n\n", "\n\n#\n# id = 2\n"),
    "numbered.tsv": "#\tsource\t[date]\n" + NUMBERED,
    "numbered_unbroken.tsv": NUMBERED.replace("\n\n", "\n"),
    "filler.txt": COLUMNS.replace(" ", " X B-X "),
    "tag_first.txt": "B-PER Ada\nI-PER Byron\nO 1.50\n\nO #\nO null\nB-LOC NA\n",
    "header.tsv": "Token\tTag\n" + TABS,
    "capitals.tsv": "WORD\tTAG\n" + TABS,
    "sheet.csv": SHEET,
    "sheet.txt": SHEET,
    "sheet.tsv": SHEET.replace(",", "\t"),
    "semicolons.CSV": SHEET.replace(",", ";").replace("\n1;Byron", "\n;;\n1;Byron"),
    "first_id.csv": "Sentence #,Word,POS,Tag\n"
    "S1,Ada,N,B-PER\n,Byron,N,I-PER\n,1.50,C,O\nS2,#,S,O\n,null,N,O\n,NA,N,B-LOC",
    "no_header.csv": SHEET.partition("\n")[2],
    "blank_rows.csv": "word,tag\n" + COLUMNS.replace(" ", ",").replace("\n\n", "\n,\n"),
    "pandas.csv": "tokens,tags\n" + "".join(f'"{row["tokens"]}","{row["tags"]}"\n' for row in ROWS),
    "numpy.csv": "tokens,tags\n"
    + "".join(f"{row['tokens']}|{row['tags']}\n".replace(",", "").replace("|", ",") for row in ROWS),
    "joined.tsv": "text\tlabels\nAda Byron 1.50\tB-PER I-PER O\n# null NA\tO O B-LOC\n",
    "lines.jsonl": "\n\n".join(map(json.dumps, ROWS)).replace('"1.50"', "1.50"),
    "lines.txt": "\n".join(map(json.dumps, ROWS)),
    "array.json": json.dumps(ROWS, indent=2),
    "iobes.txt": COLUMNS.replace("I-", "E-").replace("B-LOC", "S-LOC"),
    "io.txt": COLUMNS.replace("B-", "I-"),
    "title.csv": "Report\nexported in May,,\n\n" + SHEET,
    "title_semicolons.csv": "Report, final\n" + SHEET.replace(",", ";"),
    "title.tsv": "Report\n\nToken\tTag\n" + TABS,
}
DOCUMENT = {"docstart.txt": {"document": "1"}}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_every_layout_gives_the_same_rows(save, name):
    corpus = read_tagged(save(name, SAME_ROWS[name]))
    assert (corpus.rows, corpus.illegal) == ([row | DOCUMENT.get(name, {}) for row in ROWS], [])


@pytest.mark.parametrize("name", [name for name in SAME_ROWS if name != "joined.tsv"])
def test_every_layout_can_be_read_for_its_words_alone(save, name):
    expected = [{"tokens": row["tokens"], **DOCUMENT.get(name, {})} for row in ROWS]
    assert read_tokens(save(name, SAME_ROWS[name])).rows == expected


@pytest.mark.parametrize(
    ("name", "lines"),
    [("comments.txt", [3, 9]), ("sheet.csv", [2, 5]), ("lines.jsonl", [1, 3]), ("array.json", [2, 14])],
)
def test_rows_know_their_lines(save, name, lines):
    assert read_tagged(save(name, SAME_ROWS[name])).lines == lines


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "", "a.txt is empty"),
        ("a.txt", "# only a comment\n", "holds no examples"),
        ("a.csv", "word,tag\n", "holds no examples"),
        ("a.txt", "Ada\nByron\n", "no column of tags"),
        ("a.txt", COLUMNS.replace("null O", "null"), "a.txt, line 6: expected 2 columns but found 1"),
        ("a.txt", COLUMNS.replace("# O", "#fun"), "line 5: expected 2 columns"),
        ("a.txt", COLUMNS.replace("null O", "# no tag O"), "line 6: expected 2 columns"),
        ("a.tsv", TABS.replace("null\tO", "null\t"), "line 6: the tag is empty"),
        ("a.txt", COLUMNS.replace("1.50 O", "1.50 0"), "line 3: '0' is neither O nor a span tag"),
        ("a.txt", COLUMNS.replace("I-PER", "?"), "line 2: .*partial_labels"),
        ("a.txt", COLUMNS.replace("I-PER", "I-PER|O"), "line 2: .*partial_labels"),
        ("a.txt", COLUMNS.lower(), "span tags in lower case"),
        ("a.txt", "Ada N B-NP B-PER\nran V B-VP O\n", r"3 \('B-NP', 'B-VP'\), 4 \('B-PER', 'O'\). Set tag_column"),
        ("a.txt", "Ada N B-NP O\nran V B-VP O\n", "Set tag_column"),
        ("a.csv", "0,Hi,O\n" + SHEET, "line 2: this looks like the header"),
        ("a.csv", SHEET + SHEET, "line 8: the header is repeated"),
        ("a.csv", SHEET.replace("1.50", "1,50"), "line 4: expected 3 columns but found 4"),
        ("a.csv", SHEET.replace("1.50", '"'), "line 4: broken quotes"),
        ("a.csv", SHEET.replace("sentence_id", "group"), r"sentence_column to one of group \('1', '2'\)"),
        ("a.conllu", CONLLU.replace("\tAUX", " AUX"), "line 3: a CoNLL-U line"),
        ("a.jsonl", json.dumps(ROWS[0]) + '\n{"tokens": [\n' + json.dumps(ROWS[0]), "line 2: not valid JSON"),
        ("a.json", json.dumps(ROWS)[:-1], "not closed"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "line 1: 2 words but 1 tags"),
        ("a.jsonl", '{"tokens": ["a", null], "tags": ["O", "O"]}', "line 1: an item of tokens is empty"),
        ("a.jsonl", json.dumps(ROWS[0]) + '\n{"tokens": ["a"]}', "line 2: column tags is empty"),
        ("a.jsonl", '{"tokens": ["a"], "tags": [1]}', "Set tag_names"),
        ("a.jsonl", '{"tokens": ["a"], "gold": ["O"]}', "no column named tags. Set tag_column"),
        ("a.csv", "Satz,Wort,Typ\n1,a,N\n1,b,V\n2,c,N\n", "no column named tokens"),
        ("a.tsv", "word\tpos\tgold\na\tN\tB-X\n", r"pos \('N'\), gold \('B-X'\). Set tag_column"),
        ("a.jsonl", '{"text": "a b", "label": "good"}', "2 words but 1 tags"),
        ("a.jsonl", '{"tokens": ["\\ud83d"], "tags": ["O"]}', "line 1: .*half a character"),
        ("a.xlsx", "PK", "save it as CSV"),
    ],
)
def test_faults_are_named(save, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_tagged(save(name, text))


def test_missing_file_and_column(save, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent: no such file"):
        read_tagged(tmp_path / "absent")
    with pytest.raises(ValueError, match=r"no column 0 for tag_column.*counted from 1"):
        read_tagged(save("a.txt", COLUMNS), 0)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_need_the_option(save, encoding):
    path = save("a.txt", "in O\n" + ("Zurich" if encoding == "utf-16-le" else "Zürich") + " B-LOC\n", encoding)
    with pytest.raises(ValueError, match=r"a.txt, line \d: .*set encoding"):
        read_tagged(path)
    assert read_tagged(path, encoding=encoding).rows[0]["tags"] == ["O", "B-LOC"]


def test_columns_by_name_and_number(save):
    path = save("a.csv", SHEET.replace("sentence_id,word,tag", "Satz,Wort,Typ"))
    assert read_tagged(path, "typ", token_column="Wort", sentence_column="1").rows == ROWS
    assert read_tagged(save("a.txt", "Ada N B-NP B-PER\nran V B-VP O\n"), 2).rows[0]["tags"] == ["N", "V"]


def test_a_first_word_is_not_mistaken_for_a_header(save):
    assert read_tagged(save("a.txt", "word POS\nran VBD\n")).rows[0]["tokens"] == ["word", "ran"]
    assert read_tagged(save("a.txt", "word word O\ntag tag B-X\n"), 3).rows[0]["tokens"] == ["word", "tag"]


@pytest.mark.parametrize(
    ("field", "tags"),
    [(None, ["AUX", "PUNCT"]), ("XPOS", ["VB", "-LRB-"]), (5, ["VB", "-LRB-"]), ("misc.name", ["O", "B-X"])],
)
def test_conllu_fields(save, field, tags):
    assert read_tagged(save("a.txt", CONLLU), field).rows == [{"tokens": ["Do", "("], "tags": tags}]


def test_aligned_files(save, tmp_path):
    words, tags = save("seq.in", "Ada  Byron 1.50 \n# null NA\n"), save("seq.out", "B-PER I-PER O\nO O B-LOC\n\n")
    assert read_tagged(words, target_path=tags).rows == read_tagged(words).rows == read_tagged(tmp_path).rows == ROWS
    assert read_tokens(tmp_path).rows[0] == {"tokens": ROWS[0]["tokens"]}
    with pytest.raises(ValueError, match=r"has 2 lines but .*b has 1"):
        read_tagged(words, target_path=save("b", "O O O\n"))
    with pytest.raises(ValueError, match="line 2: 3 words, but 2 tags"):
        read_tagged(words, target_path=save("c", "O O O\nO O\n"))


def test_numbered_tags(save):
    path = save("a.jsonl", '{"tokens": ["a", "b"], "ner_tags": [1, 0], "pos_tags": [5, 6]}')
    assert read_tagged(path, tag_names=["O", "B-X"]).rows[0]["tags"] == ["B-X", "O"]
    assert read_tagged(path, "pos_tags", scheme="plain").rows[0]["tags"] == ["5", "6"]
    with pytest.raises(ValueError, match="line 1: 1 is not one of the 1 named labels"):
        read_tagged(path, tag_names=["O"])


def test_illegal_gold_is_repaired_with_one_warning(save, caplog):
    path = save("a.txt", "a B-X\nb O\nc I-X\n\nd B-X\ne I-Y\n")
    corpus = read_tagged(path)
    assert [row["tags"] for row in corpus.rows] == [["B-X", "O", "B-X"], ["B-X", "B-Y"]]
    assert (corpus.scheme, corpus.illegal) == ("IOB2", [(str(path), 3, "I-X"), (str(path), 6, "I-Y")])
    (warning,) = caplog.messages
    assert "2 gold tag(s) break IOB2" in warning and "line 3 (I-X), line 6 (I-Y)" in warning


@pytest.mark.parametrize(
    ("tags", "given", "scheme", "illegal"),
    [
        ("I-X B-X O I-X", None, "IOB1", 0),
        ("I-X B-X O I-X", "bio", "IOB2", 2),
        ("B-X O I-X O I-X", None, "IOB2", 2),
        ("I-X O " * 20 + "B-X", None, "IOB1", 1),
        ("B-X I-X O " * 3 + "B-X E-X", None, "IOB2", 1),
        ("S-X B-X E-X B-X O", None, "IOBES", 1),
        ("B E S B M E", None, "BMES", 0),
        ("O O", None, "IOB2", 0),
        ("B-X I-Y", "plain", "plain", 0),
        ("NOUN X -LRB- S", None, "plain", 0),
    ],
)
def test_scheme_of_a_corpus(tags, given, scheme, illegal):
    corpus = read_tagged([{"tokens": tags.split(), "tags": tags.split()}], scheme=given)
    assert (corpus.scheme, len(corpus.illegal)) == (scheme, illegal)


def test_partial_rows_are_kept_as_written(save):
    corpus = read_tagged(save("a.txt", "a ?\nb E-X\nc S-X|O\n\nd S-X\n"), partial_labels=True)
    assert [row["tags"] for row in corpus.rows] == [["?", "E-X", "S-X|O"], ["B-X"]]
    assert (corpus.scheme, corpus.illegal) == ("IOBES", [])
    corpus = read_tagged(save("a.txt", "a N ?\nb V ?\nc N B-X\n"), partial_labels=True)
    assert corpus.rows[0]["tags"] == ["?", "?", "B-X"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Ada left.\n\nOh, 1.50\n"),
        ("a.csv", 'text\nAda left.\n"Oh, 1.50"\n'),
        ("a.csv", "id;Text\n1;Ada left.\n2;Oh, 1.50\n"),
        ("a.tsv", "text\nAda left.\nOh, 1.50\n"),
        ("a.jsonl", '{"text": "Ada left."}\n{"text": "Oh, 1.50"}\n'),
    ],
)
def test_running_text_without_gold(save, name, text):
    assert read_tokens(save(name, text)).rows == [
        {"tokens": ["Ada", "left", "."], "text": "Ada left."},
        {"tokens": ["Oh", ",", "1.50"], "text": "Oh, 1.50"},
    ]


def test_words_without_gold(save):
    assert read_tokens(save("a.txt", "word\n#\n\n#fun\n")).rows == [{"tokens": ["word", "#"]}, {"tokens": ["#fun"]}]


def test_datasets_and_parquet(save, tmp_path):
    import datasets

    names = ["O", "B-PER", "I-PER", "B-LOC"]
    dataset = datasets.Dataset.from_list(
        [{"tokens": row["tokens"], "ner_tags": list(map(names.index, row["tags"]))} for row in ROWS]
    ).cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=names)))
    assert read_tagged(dataset).rows == ROWS
    assert read_tagged(dataset.select([1])).rows == ROWS[1:]
    dataset.to_parquet(tmp_path / "a.parquet")
    assert load_tagged(tmp_path / "a.parquet").to_list() == ROWS
    with pytest.raises(ValueError, match="not a whole Parquet file"):
        read_tagged(save("b.parquet", "text"))
    with pytest.raises(ValueError, match="one split"):
        read_tagged(datasets.DatasetDict(train=dataset))


def test_decomposed_accents_are_composed(save):
    assert read_tagged(save("a.txt", "Zu\u0308rich B-cite\u0301\n")).rows == [
        {"tokens": ["Zürich"], "tags": ["B-cité"]}
    ]
    row = read_tokens(save("a.txt", "in Zu\u0308rich")).rows[0]
    assert row == {"tokens": ["in", "Zürich"], "text": "in Zu\u0308rich"}


def test_ids_are_not_mistaken_for_words(save):
    path = save("a.csv", SHEET.partition("\n")[2].replace("1,", "s1,").replace("2,", "s2,"))
    with pytest.raises(ValueError, match="column 1 repeats like an id"):
        read_tagged(path)
    assert read_tagged(path, token_column=2, sentence_column=1).rows == ROWS


def test_lost_sentence_breaks_are_reported(save, caplog):
    assert len(read_tagged(save("a.txt", "a O\n" * 300)).rows) == 1
    assert "300 words are one text" in caplog.text


@pytest.mark.parametrize("text", ["# sym\nran verb\n", "# :\nran VBD\n", "# note\n# SYM\nran VBD\n"])
def test_a_hash_that_opens_a_sentence_is_a_word(save, text):
    assert read_tagged(save("a.txt", text)).rows[0]["tokens"] == ["#", "ran"]


def test_sentences_numbered_afresh_in_each_document(save):
    assert read_tagged(save("a.csv", "doc_id,sentence_id,word,tag\n1,1,a,O\n1,1,b,O\n2,1,c,B-X\n")).lines == [2, 4]


def test_ids_before_the_input_are_not_words(save):
    assert read_tokens(save("a.tsv", "1\ta\n2\tb\n\n1\tc\n")).rows == [{"tokens": ["a", "b"]}, {"tokens": ["c"]}]
    with pytest.raises(ValueError, match="Set token_column"):
        read_tokens(save("a.tsv", "s1\ta b\ns2\tc d\n"))
