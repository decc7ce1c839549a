"""Public corpora, read as published, against their published sizes."""

import pytest

from hf_structured.formats.readers.labelled import read_labelled
from hf_structured.formats.readers.pairs import read_pairs
from hf_structured.formats.readers.tagged import read_tagged
from tests.formats.reading import read_sources, read_tokens

# file, tag_column, scheme, sentences, tokens, entities, illegal tags; None where no figure is published
TAGGED = [
    ("wnut17/wnut17train.conll", None, "IOB2", 3394, None, 1975, 0),
    ("wnut17/emerging.dev.conll", None, "IOB2", 1009, None, 836, 0),
    ("wnut17/emerging.test.annotated", None, "IOB2", 1287, 23394, 1079, 0),
    ("ncbi_disease/train.tsv", None, "IOBES", 5424, None, 5134, 0),
    ("ncbi_disease/devel.tsv", None, "IOBES", 923, None, 787, 0),
    ("ncbi_disease/test.tsv", None, "IOBES", 940, None, 960, 0),
    ("snips/train", None, "IOB2", 13084, None, None, 0),
    ("snips/valid/seq.in", None, "IOB2", 700, None, None, 0),
    ("snips/test", None, "IOB2", 700, None, None, 0),
    ("ud_en_ewt/en_ewt-ud-dev.conllu", "xpos", "plain", 2001, None, 0, 0),
    ("ud_en_ewt/en_ewt-ud-test.conllu", 5, "plain", 2077, None, 0, 0),
    ("uner_en_ewt/en_ewt-ud-dev.iob2", None, "IOB2", 2001, None, None, 0),
    ("wild/docstart_io_wikigold.txt", None, "IO", 25, 575, 67, 0),
    ("wild/iob1_wikiner_ru.txt", None, "IOB1", 60, 954, 97, 0),
    ("wild/crlf_hash_token_wnut17_system.txt", None, "IOB2", 60, 1010, 40, 2),
    ("wild/comments_inner_column_germeval.tsv", 3, "IOB2", 44, 818, 52, 0),
    ("wild/conllu_mwt_empty_node_ewt.conllu", None, "plain", 29, 289, 0, 0),
    ("wild/doccano_spans_setswana.jsonl", None, "IOB2", 50, None, 65, 0),
]


@pytest.mark.parametrize("case", TAGGED, ids=lambda case: case[0])
def test_tagged_corpora(corpora, case):
    name, column, *expected = case
    corpus = read_tagged(corpora / name, column)
    tags = [tag for row in corpus.rows for tag in row["tags"]]
    found = [corpus.scheme, len(corpus.rows), len(tags), sum(tag[:2] == "B-" for tag in tags), len(corpus.illegal)]
    assert [None if wanted is None else value for value, wanted in zip(found, expected, strict=True)] == expected
    if len(corpus.rows) < 1000 and "doccano" not in name:
        assert [row["tokens"] for row in read_tokens(corpora / name).rows] == [row["tokens"] for row in corpus.rows]


def test_danish_gold_has_seven_stray_tags(corpora):
    splits = [read_tagged(corpora / f"uner_da_ddt/da_ddt-ud-{split}.iob2") for split in ("train", "dev", "test")]
    assert [len(corpus.rows) for corpus in splits] == [4383, 564, 565]
    assert sum(len(corpus.illegal) for corpus in splits) == 7


def test_iobes_converts_to_the_published_iob2(corpora):
    folder = corpora / "ncbi_disease"
    assert read_tagged(folder / "test.tsv").rows == read_tagged(folder / "iob2/test.tsv").rows


def test_nested_tags_need_a_choice(corpora):
    with pytest.raises(ValueError, match=r"3 \(.*4 \(.*Set tag_column"):
        read_tagged(corpora / "wild/comments_inner_column_germeval.tsv")


def test_conllu_equals_the_conllu_library(corpora):
    conllu = pytest.importorskip("conllu")
    path = corpora / "wild/conllu_mwt_empty_node_ewt.conllu"
    sentences = [s.filter(id=lambda id: isinstance(id, int)) for s in conllu.parse(path.read_text(encoding="utf-8"))]
    expected = [{"tokens": [w["form"] for w in s], "tags": [w["xpos"] for w in s]} for s in sentences]
    corpus = read_tagged(path, "xpos")
    assert [{"tokens": row["tokens"], "tags": row["tags"]} for row in corpus.rows] == expected
    assert [fields["sent_id"] for fields in corpus.fields] == [s.metadata["sent_id"] for s in sentences]
    starts = [index for index, s in enumerate(sentences) if index and "newdoc id" in s.metadata]
    names = [row["document"] for row in corpus.rows]
    assert starts == [index for index in range(1, len(names)) if names[index] != names[index - 1]]


@pytest.mark.parametrize(
    ("name", "target", "sources", "references"),
    [
        ("sigmorphon2021_g2p/eng_us_train.tsv", None, 33344, 33344),
        ("sigmorphon2021_g2p/eng_us_dev.tsv", None, 4168, 4168),
        ("sigmorphon2021_g2p/eng_us_test.tsv", None, 4168, 4168),
        ("multi30k/train.en", "multi30k/train.de", 29000, 29000),
        ("multi30k/val.en", "multi30k/val.de", 1014, 1014),
        ("multi30k/test_2016_flickr.en", "multi30k/test_2016_flickr.de", 1000, 1000),
        ("e2e_nlg/devset.csv", None, 547, 4672),
        ("e2e_nlg/testset_w_refs.csv", None, 630, 4693),
        ("wild/multi_reference_rows_e2e.csv", None, 8, 120),
    ],
)
def test_pair_corpora(corpora, name, target, sources, references):
    rows = read_pairs(corpora / name, target and corpora / target).rows
    assert (len(rows), sum(len(row["references"]) for row in rows)) == (sources, references)
    if sources < 5000:
        assert {row["source"] for row in read_sources(corpora / name).rows} == {row["source"] for row in rows}


def test_intents(corpora):
    rows = read_labelled(corpora / "snips/test/seq.in", target_path=corpora / "snips/test/label").rows
    assert (len(rows), len({row["label"] for row in rows})) == (700, 7)
