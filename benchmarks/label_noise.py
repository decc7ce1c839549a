"""Slips put into annotated sentences on purpose, so that it is known which labels are wrong."""

import random

from hf_structured.formats.schemes import Span, read_spans, write_tags

KINDS = ("deleted", "shifted", "invented")


def with_slips(rows, share, seed):
    """The rows with `share` of their mentions changed, a third in each way; and the kind of slip in each changed row.

    A shift moves one end of a mention by a word. An invented mention is one to three words outside any other.
    """
    rng = random.Random(seed)
    spans = [read_spans(row["tags"], "IOB2") for row in rows]
    mentions = [(index, span) for index, found in enumerate(spans) for span in found]
    rng.shuffle(mentions)
    changed, made = {}, 0
    while made < round(share * sum(len(read_spans(row["tags"], "IOB2")) for row in rows)):
        kind, (index, old) = KINDS[made % 3], mentions.pop()
        if kind == "invented":
            index = rng.randrange(len(rows))
            start = rng.randrange(len(rows[index]["tokens"]))
            new, old = [Span(old.label, start, start + rng.randint(1, 3))], None
        elif kind == "shifted":
            first, last = rng.choice([(-1, 0), (1, 0), (0, -1), (0, 1)])
            new = [Span(old.label, old.start + first, old.end + last)]
        else:
            new = []
        edited = [span for span in spans[index] if span != old] + new
        try:
            write_tags(edited, len(rows[index]["tokens"]), "IOB2")
        except ValueError:  # it is empty, overlaps another or leaves the sentence
            continue
        spans[index], changed[index], made = edited, kind, made + 1
    tags = (write_tags(found, len(row["tokens"]), "IOB2") for row, found in zip(rows, spans, strict=True))
    return [{"tokens": row["tokens"], "tags": new} for row, new in zip(rows, tags, strict=True)], changed
