"""Parquet."""

from ..base import Format, Wanted
from ..files import File
from ..tables import Table, dataset_table


def read(file: File, wanted: Wanted) -> Table:
    from datasets import Dataset
    from pyarrow import ArrowException, parquet

    try:
        return dataset_table(Dataset(parquet.read_table(file.path), fingerprint="unused"), file.name)
    except ArrowException as error:
        raise ValueError(f"{file.name} is not a whole Parquet file: {error}") from None


FORMATS = [Format("parquet", (".parquet",), read=read)]
