"""Where a file can be read in two ways, the whole file decides, or the user."""

import json

import pytest

import hf_structured as hs

ORDER = {
    "utt": "i would like one cocoa",
    "meaning": "(ORDER (DRINK (COUNT 1 ) (KIND COCOA ) ) )",
    "bracketed": "(ORDER i would like (DRINK (COUNT one ) (KIND cocoa ) ) )",
}


def test_of_two_columns_of_brackets_the_user_names_one(save):
    file = save("a.jsonl", json.dumps(ORDER))
    with pytest.raises(ValueError, match=r"(?s)(?=.*bracketed).*tag_column"):
        hs.load_spans(file)
    (row,) = hs.load_spans(file, tag_column="bracketed")
    assert row["tokens"] == ORDER["utt"].split()
    assert [span["label"] for span in row["spans"]] == ["ORDER", "DRINK", "COUNT", "KIND"]


def test_a_first_row_that_may_be_a_header_is_refused(save):
    file = save("a.csv", "Wort,Art\nDer,DET\nHund,NOUN\n")
    with pytest.raises(ValueError, match=r"\['Wort', 'Art'\] may be a header"):
        hs.load_tagged(file)
    assert hs.load_tagged(file, token_column="Wort", tag_column="Art")[0]["tokens"] == ["Der", "Hund"]
    assert hs.load_tagged(file, token_column=1, tag_column=2)[0]["tokens"] == ["Wort", "Der", "Hund"]


def test_offsets_count_alike_throughout_a_long_file(save):
    rows = [{"text": "we met Ada", "tokens": ["we", "met", "Ada"], "spans": [[2, 3, "PER"]]}] * 1000
    rows.append({"text": "Jo Li ran", "tokens": ["Jo", "Li", "ran"], "spans": [[0, 2, "PER"]]})
    assert hs.load_tagged(save("a.jsonl", "\n".join(map(json.dumps, rows))))[1000]["tags"] == ["B-PER", "I-PER", "O"]
