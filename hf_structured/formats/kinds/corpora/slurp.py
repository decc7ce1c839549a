"""SLURP: each word is an object with its `surface`, and an entity's `span` lists the index of each of its words."""

from ...base import Numbered, Record, Table, Wanted, objects_in


def fits(record: Record, wanted: Wanted) -> bool:
    return wanted.words and "slurp_id" in record and any("surface" in one for one in objects_in(record.get("tokens")))


def convert(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    for place, record in records:
        row = record | {"tokens": [token.get("surface") for token in objects_in(record.get("tokens"))]}
        if wanted.answers and any("span" in entity for entity in objects_in(record.get("entities"))):
            entities = [one | {"indices": one.get("span"), "span": None} for one in objects_in(record["entities"])]
            row |= {"entities": entities, "offsets": "words"}
        yield place, row
