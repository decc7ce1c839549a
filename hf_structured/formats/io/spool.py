"""Records that wait on disk, for a writer that must see all of them first."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from tempfile import TemporaryFile

from ..corpus import Record


def spooled(records: Iterable[Record], key: Callable[[Record], float]) -> Iterator[Record]:
    """The records by rising `key`, which sees each of them before the first comes back. Ties keep their order."""
    with TemporaryFile() as spool:
        places = []
        for record in records:
            places.append((key(record), spool.tell()))
            pickle.dump(record, spool)
        for _, place in sorted(places):
            spool.seek(place)
            yield pickle.load(spool)
