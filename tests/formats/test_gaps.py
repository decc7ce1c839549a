"""A span that no model can mark whole is read only as the user says."""

import pytest

import hf_structured as hs
from hf_structured.formats.readers.nested import read_nested
from hf_structured.formats.readers.tagged import read_tagged
from tests.formats.reading import entities
from tests.formats.test_kinds import nested

CONTINUED = """#FORMAT=WebAnno TSV 3.3
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|value

#Text=St.
1-1\t0-3\tSt.\tLOC[1]

#Text=Orsk froze
2-1\t4-8\tOrsk\tLOC[1]
2-2\t9-14\tfroze\t_
"""


@pytest.fixture(params=["0 3;11 16", "11 16;0 3"])
def roofs(save, request):
    save("a.txt", "red or old roofs leak")
    return save("a.ann", f"T1\tVERB 17 21\tleak\nT2\tPART {request.param}\tred roofs\n")


@pytest.mark.parametrize("load", [hs.load_tagged, hs.load_spans])
def test_a_gap_is_refused_by_default(roofs, load):
    with pytest.raises(ValueError, match=r"a\.ann, line 2: the span has a gap.*split.*fill"):
        load(roofs.with_suffix(".txt"))


@pytest.mark.parametrize(("gaps", "parts"), [("split", ["red", "roofs"]), ("fill", ["red or old roofs"])])
def test_a_gap_is_read_as_asked(roofs, gaps, parts, caplog):
    expected = [[*(("PART", part) for part in parts), ("VERB", "leak")]]
    assert entities(read_tagged(roofs, gaps=gaps)) == nested(read_nested(roofs, gaps=gaps)) == expected
    assert "1 span(s) with a gap" in caplog.text


def test_parts_with_no_words_between_them_are_one_span(save):
    save("a.txt", "Blue\nMill")
    assert entities(read_tagged(save("a.ann", "T1\tORG 0 2;2 4;5 9\tBl ue Mill\n"))) == [[("ORG", "Blue Mill")]]


def test_an_unknown_choice_is_refused(roofs):
    with pytest.raises(ValueError, match="gaps 'longest'"):
        read_tagged(roofs, gaps="longest")


def test_a_span_over_the_end_of_a_sentence(save):
    path = save("a.tsv", CONTINUED)
    with pytest.raises(ValueError, match=r"line 8: a span goes on from an earlier sentence"):
        read_tagged(path)
    assert entities(read_tagged(path, gaps="split")) == [[("LOC", "St.")], [("LOC", "Orsk")]]
