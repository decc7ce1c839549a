"""Parquet."""

import io
import json
import re
from collections.abc import Iterator

from ..base import Wanted
from ..io.files import File, check_growth
from ..tables.table import RECORDS, Table, record_tables


def read(file: File, wanted: Wanted) -> Iterator[Table]:
    """Columns of bytes or maps, such as images, hold no text and are not read."""
    from pyarrow import ArrowException, parquet

    try:
        with file.open() as stream:
            source = parquet.ParquetFile(stream)
            schema = source.schema_arrow
            columns = [column.name for column in schema if not re.search(r"binary\b(?!:)|\bmap<", str(column.type))]
            groups = map(source.metadata.row_group, range(source.num_row_groups))
            largest = max((group.total_byte_size for group in groups), default=0)
            check_growth(file.name, stream.seek(0, io.SEEK_END), largest)
            features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
            items = {name: kind[0] if isinstance(kind, list) else kind for name, kind in features.items()}
            items = {name: kind.get("feature", kind) for name, kind in items.items()}
            names = {name: kind["names"] for name, kind in items.items() if kind.get("_type") == "ClassLabel"}
            rows = (row for batch in source.iter_batches(RECORDS, columns=columns) for row in batch.to_pylist())
            yield from record_tables(file.name, enumerate(rows, 1), unit="row", class_names=names)
    except ArrowException as error:
        raise ValueError(f"{file.name} is not a whole Parquet file: {error}") from None
