"""Files that could mean two things are read rightly, or refused."""

import json

import pytest

import hf_structured as hs
from hf_structured.formats.schemes import Span
from hf_structured.formats.trees import penn_text
from tests.formats.test_faults import FAULTS

PAIRS = "The boat is late.\tMashua imechelewa.\nI want some water.\tNinataka maji.\n"


@pytest.mark.parametrize("header", ["en\tswa", "EN\tDE", "eng_Latn\tswh_Latn", "pt-BR\ten"])
def test_language_codes_are_a_header(header, save):
    assert hs.load_pairs(save("a.tsv", f"{header}\n{PAIRS}"))["source"] == ["The boat is late.", "I want some water."]


@pytest.mark.parametrize("first", [("Frage", "Antwort"), ("fr", "de"), ("yes", "ndiyo"), ("source", "Swahili text")])
def test_a_first_row_that_may_be_a_header_is_refused_until_an_option_settles_it(first, save):
    path = save("a.tsv", "\t".join(first) + "\n" + PAIRS)
    with pytest.raises(ValueError, match=r"line 1: .* may be a header"):
        hs.load_pairs(path)
    assert len(hs.load_pairs(path, source_column=first[0], target_column=first[1])) == 2
    assert len(hs.load_pairs(path, source_column=1, target_column=2)) == 3


def test_language_codes_above_single_words_are_not_guessed(save):
    with pytest.raises(ValueError, match="may be a header"):
        hs.load_pairs(save("a.tsv", "en\tswa\ndog\tmbwa\n"))


def test_words_like_those_below_are_no_header(save):
    assert len(hs.load_pairs(save("a.tsv", "boat\tMashua\n" + PAIRS))) == 3
    assert len(hs.load_pairs(save("a.tsv", "aa\taː\nab\ta b\nabc\ta b c\n"))) == 3


def test_tagged_words_above_a_header_are_not_skipped(save):
    with pytest.raises(ValueError, match="line 3: this looks like the header"):
        hs.load_tagged(save("a.tsv", "Ada\tB-PER\n\nword\ttag\nran\tO\n"))


def test_prodigy_annotations_that_disagree_are_refused(save):
    task = {"text": "Ada ran", "_input_hash": 1, "answer": "accept"}
    rows = [task | {"spans": []}, task | {"spans": [{"start": 0, "end": 3, "label": "PER"}]}]
    with pytest.raises(ValueError, match="line 1 and 2: one text has annotations that disagree"):
        hs.load_tagged(save("a.jsonl", "\n".join(map(json.dumps, rows))))


def test_ids_and_traces_of_the_historical_corpora_are_no_words(save):
    more = "( (CODE <P_2>))\n( (CP-THT (C 0) (NP-SBJ *T*-1) (NUM 0)) (ID MILL,2.3))\n"
    rows = hs.load_spans(save("a.psd", (FAULTS / "id-and-traces.psd").read_text() + more))
    assert rows["tokens"] == [["The", "miller", "slept", "."], ["and", "dreamt", "."], ["0"]]
    assert rows[1]["pos"] == ["CONJ", "VBD", "."]
    assert hs.load_spans(save("a.ptb", "( (S (SYM *) (CD 0) (ID me)))"))[0]["tokens"] == ["*", "0", "me"]


def test_a_root_may_be_a_number(save):
    assert hs.load_spans(save("a.txt", "(3 (NP (DT the) (NN soup)) (VP (VBD was)))\n"))[0]["spans"][0]["label"] == "3"


def test_a_backslash_escapes_no_bracket(save):
    nltk = pytest.importorskip("nltk")
    words = ["under", "D:\\", "tonight"]
    text = penn_text(words, [Span("NP", 1, 2)])
    assert nltk.Tree.fromstring(text).leaves() == hs.load_spans(save("a.ptb", text))[0]["tokens"] == words
