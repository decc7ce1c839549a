"""Random synthetic corpora, full of awkward words, written by independent writers and read back."""

import csv
import io
import json
import random

import pytest

from hf_structured.formats.readers.pairs import read_pairs
from hf_structured.formats.readers.tagged import read_tagged
from hf_structured.formats.schemes import read_spans, write_tags

WORDS = [
    "#",
    "#tag",
    '"',
    "''",
    ",",
    ";",
    "null",
    "NA",
    "1.50",
    "007",
    "O",
    "I",
    "word",
    "=",
    "é",
    "東京",
    "[",
    "\u200b",
]
WORDS += ["a\u00a0b", "a\u2028b", "Ada", "the", "ran", "Paris"]


def random_rows(rng):
    rows = [{"tokens": ["So", "Ada", "Byron", "Ada"], "tags": ["O", "B-PER", "I-PER", "B-PER"]}]
    for _ in range(rng.randint(1, 5)):
        tags = []
        for _ in range(rng.randint(1, 5)):
            kind = rng.choice([None, "PER", "creative-work"])
            tags += [f"B-{kind}"] + [f"I-{kind}"] * rng.randrange(3) if kind else ["O"]
        rows.append({"tokens": rng.choices(WORDS, k=len(tags)), "tags": tags})
    rng.shuffle(rows)
    return rows


def sheet(rng, table):
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=rng.choice(",;\t"), quoting=quoting, lineterminator="\n").writerows(table)
    return text.getvalue()


def as_columns(rng, rows):
    gap, numbered = rng.choice(["\t", " ", "  "]), rng.random() < 0.5
    return "a.conll", rng.choice(["\n", " \n", "\t\n\n", "\n-DOCSTART-\n\n"]).join(
        rng.choice(["", "# sent_id = 1\n"])
        + "".join(
            gap.join([str(number)] * numbered + [word, tag]) + "\n"
            for number, (word, tag) in enumerate(zip(*row.values(), strict=True), 1)
        )
        for row in rows
    )


def as_sheet(rng, rows):
    every_row = rng.random() < 0.5
    return "a.csv", sheet(rng, [("Sentence ID", "Word", "Tag")] + [
        (number if every_row or position == 0 else "", word, tag)
        for number, row in enumerate(rows)
        for position, (word, tag) in enumerate(zip(*row.values(), strict=True))
    ])  # fmt: skip


def as_printed_lists(rng, rows):
    return "a.csv", sheet(rng, [("tokens", "tags"), *(row.values() for row in rows)])


def as_json_lines(rng, rows):
    return "a.jsonl", "\n".join(json.dumps(row, ensure_ascii=rng.random() < 0.5) for row in rows)


def resaved(rng, text):
    return rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n", "\r"]))


@pytest.mark.parametrize("write", [as_columns, as_sheet, as_printed_lists, as_json_lines])
def test_tagged_rows_come_back(save, write):
    for seed in range(150):
        rng = random.Random(seed)
        rows, scheme = random_rows(rng), rng.choice(["IOB1", "IOB2", "IOBES", "BILOU", "BMES"])
        written = [
            row | {"tags": write_tags(read_spans(row["tags"], "IOB2"), len(row["tags"]), scheme)} for row in rows
        ]
        name, text = write(rng, written)
        corpus = read_tagged(save(name, resaved(rng, text)))
        if "-DOCSTART-" in text:
            rows = [row | {"document": str(number)} for number, row in enumerate(rows, 1)]
        assert (corpus.rows, corpus.illegal) == (rows, []), text


def test_character_spans_come_back(save):
    for seed in range(150):
        rng = random.Random(seed)
        text, spans = "", []
        for _ in range(rng.randint(1, 6)):
            piece = " ".join(rng.choices(WORDS, k=rng.randint(1, 3)))
            if rng.random() < 0.5:
                spans.append((len(text), len(text) + len(piece), rng.choice("XY")))
            text += piece + rng.choice(["", " ", "\n"])
        (row,) = read_tagged(save("a.jsonl", json.dumps({"text": text, "label": spans}))).rows
        assert "".join(row["tokens"]) == "".join(text.split())
        found = [("".join(row["tokens"][start:end]), label) for label, start, end in read_spans(row["tags"], "IOB2")]
        assert found == [("".join(text[start:end].split()), label) for start, end, label in spans]


def test_pairs_come_back(save):
    for seed in range(200):
        rng = random.Random(seed)
        texts = [" ".join(rng.choices(WORDS, k=rng.randint(1, 4))) for _ in range(12)]
        rows = [{"source": text, "references": rng.sample(texts, rng.randint(1, 3))} for text in dict.fromkeys(texts)]
        pairs = [(row["source"], reference) for row in rows for reference in row["references"]]
        for name, text in [
            ("a.csv", sheet(rng, [("source", "target"), *pairs])),
            ("a.tsv", "\n".join(map("\t".join, pairs))),
        ]:
            assert read_pairs(save(name, resaved(rng, text))).rows == rows, text
