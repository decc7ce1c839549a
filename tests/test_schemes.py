import itertools
import random

import pytest

from hf_structured.formats.schemes import (
    Span,
    convert,
    illegal_positions,
    label_inventory,
    legal_moves,
    read_spans,
    resolve_scheme,
    write_tags,
)

SPAN_SCHEMES = ["IOB1", "IOB2", "IOBES", "BILOU", "BMES", "IO"]
SPANS = [Span("A", 0, 1), Span("A", 1, 4), Span("B", 5, 7)]
WRITTEN = {
    "IOB1": "I-A B-A I-A I-A O I-B I-B",
    "IOB2": "B-A B-A I-A I-A O B-B I-B",
    "IOBES": "S-A B-A I-A E-A O B-B E-B",
    "BILOU": "U-A B-A I-A L-A O B-B L-B",
    "BMES": "S-A B-A M-A E-A O B-B E-B",
    "IO": "I-A I-A I-A I-A O I-B I-B",
}


def all_span_sets(start, length):
    if start == length:
        yield []
        return
    yield from all_span_sets(start + 1, length)
    for end, kind in itertools.product(range(start + 1, length + 1), "AB"):
        yield from ([Span(kind, start, end), *rest] for rest in all_span_sets(end, length))


def accepts(labels, moves, tags):
    transitions, start, end = moves
    path = [labels.index(tag) for tag in tags]
    return start[path[0]] and end[path[-1]] and all(transitions[i][j] for i, j in itertools.pairwise(path))


@pytest.mark.parametrize("scheme", SPAN_SCHEMES)
def test_writes_the_textbook_tags(scheme):
    assert write_tags(SPANS, 7, scheme) == WRITTEN[scheme].split()


@pytest.mark.parametrize("scheme", SPAN_SCHEMES)
@pytest.mark.parametrize("length", [1, 2, 4])
def test_legal_sequences_are_exactly_those_that_some_spans_give(scheme, length):
    labels = label_inventory("AB", scheme)
    moves = legal_moves(labels, scheme)
    writable = {tuple(write_tags(spans, length, scheme)) for spans in all_span_sets(0, length)}
    for tags in itertools.product(labels, repeat=length):
        assert accepts(labels, moves, tags) == (tags in writable) == (not illegal_positions(tags, scheme))


@pytest.mark.parametrize(("source", "target"), list(itertools.product(SPAN_SCHEMES[:-1], repeat=2)))
def test_conversion_keeps_every_span(source, target):
    for spans in all_span_sets(0, 4):
        assert read_spans(convert(write_tags(spans, 4, source), source, target), target) == spans


@pytest.mark.parametrize("scheme", SPAN_SCHEMES)
def test_repair_is_legal_and_keeps_the_spans(scheme):
    rng, labels = random.Random(0), label_inventory("AB", scheme)
    for _ in range(300):
        tags = rng.choices(labels, k=rng.randrange(9))
        repaired = convert(tags, scheme, scheme)
        assert illegal_positions(repaired, scheme) == []
        assert read_spans(repaired, scheme) == read_spans(tags, scheme)
        assert (repaired == tags) == (not illegal_positions(tags, scheme))


@pytest.mark.parametrize(
    ("labels", "scheme"),
    [
        ("O B-PER I-PER B-LOC", "IOB2"),
        ("O B_PER I_PER", "IOB2"),
        ("O B-PER I-PER [CLS] [SEP] X PAD <unk>", "IOB2"),
        ("0 B-PER I-PER", "IOB2"),
        ("O B-LOC I-LOC I-PER", "IOB1"),
        ("O B-LOC I-PER", "IOB2"),
        ("O I-PER I-LOC", "IO"),
        ("O S-PER", "IOBES"),
        ("O B-PER L-PER U-PER", "BILOU"),
        ("O B-PER M-PER E-PER", "BMES"),
        ("B I O", "IOB2"),
        ("B M E S", "BMES"),
        ("-LRB- -RRB- NN X", "plain"),
        ("LABEL_0 LABEL_1", "plain"),
        ("A B C D E I S V", "plain"),
        ("S M L", "plain"),
        ("O PER LOC", "plain"),
        ("O E-mail phone", "plain"),
        ("O", "plain"),
    ],
)
def test_scheme_is_read_from_the_labels(labels, scheme):
    assert resolve_scheme(labels.split()) == scheme
    assert resolve_scheme(labels.split(), scheme.lower()) == scheme


@pytest.mark.parametrize(
    ("alias", "scheme"), [("bio", "IOB2"), ("BIOES", "IOBES"), ("BioUL", "BILOU"), ("BMEOS", "BMES"), ("iob1", "IOB1")]
)
def test_aliases(alias, scheme):
    assert resolve_scheme(label_inventory(["PER"], scheme), alias) == scheme


@pytest.mark.parametrize(
    ("labels", "scheme", "message"),
    [
        ("O B-X I-X", "IOB3", "Unknown scheme 'IOB3'"),
        ("O B-X E-X", "IOB2", "no tag like 'E-X'"),
        ("O B-X I-X", "IOBES", "starts with E- or S-"),
        ("O I-X", "IOB2", "starts with B-"),
        ("NN VB", "IOB2", "no tag like 'NN'"),
        ("B-X E-X L-X", None, "mix the prefixes"),
    ],
)
def test_a_scheme_that_does_not_fit_is_refused(labels, scheme, message):
    with pytest.raises(ValueError, match=message):
        resolve_scheme(labels.split(), scheme)


def test_gaps_in_an_inventory_leave_every_label_usable():
    labels = ["O", "B-A", "I-A", "I-C", "PAD"]
    moves = legal_moves(labels, "IOB2")
    assert accepts(labels, moves, ["I-C", "I-C", "PAD", "I-C"])
    assert not accepts(labels, moves, ["B-A", "PAD", "I-A"])
    labels = ["O", "B-A", "I-A", "S-A"]
    assert accepts(labels, legal_moves(labels, "IOBES"), ["B-A", "I-A", "O", "S-A"])


def test_illegal_positions_name_the_tag_at_fault():
    assert illegal_positions(["O", "I-A", "I-A", "I-B", "E-B"], "IOB2") == [1, 3, 4]
    assert illegal_positions(["B-A", "O", "E-A", "B-A"], "IOBES") == [0, 2, 3]


def test_plain_tags_are_left_alone():
    tags = ["I-X", "NN"]
    assert convert(tags, "plain", "IOB2") == convert(tags, "IOB2", "plain") == tags
    assert read_spans(tags, "plain") == illegal_positions(tags, "plain") == []
    assert legal_moves(tags, "plain") == ([[True] * 2] * 2, [True] * 2, [True] * 2)


def test_inventory_order():
    assert label_inventory(["PER", "LOC", "PER"], "IOB2") == ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
    assert label_inventory([""], "BMES") == ["O", "B", "M", "E", "S"]
    assert label_inventory(["VB", "O", "NN"], "plain") == ["O", "NN", "VB"]


@pytest.mark.parametrize("spans", [[("A", 0, 2), ("B", 1, 3)], [("A", 1, 1)], [("A", 2, 4)], [("A", -1, 1)]])
def test_impossible_spans_are_refused(spans):
    with pytest.raises(ValueError, match="empty, overlaps another or lies beyond"):
        write_tags(spans, 3, "IOB2")
