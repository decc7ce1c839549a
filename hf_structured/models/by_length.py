"""Batches of rows of like lengths, which need little padding. It needs no torch."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def batches_by_length(
    lengths: Sequence[int], max_rows: int | None = None, max_tokens: int | None = None, max_padding: float = 1.0
) -> Iterator[list[int]]:
    """The rows' indices, in batches. The longest go first, so that memory fails early; ties keep their order.

    A batch has at least one row. It holds at most `max_rows` rows and `max_tokens` tokens with the padding, and at
    most the share `max_padding` of any row is padding.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        longest = lengths[batch[0] if batch else index]
        is_full = len(batch) == max_rows or (max_tokens is not None and (len(batch) + 1) * longest > max_tokens)
        if batch and (is_full or longest - lengths[index] > max_padding * longest):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def map_by_length(
    run: Callable[[list[Item]], Iterable[Result]],
    items: Sequence[Item],
    lengths: Sequence[int],
    max_rows: int | None = None,
    max_tokens: int | None = None,
) -> list[Result]:
    """A result for each item, in the items' order. `run` gets them in `batches_by_length`."""
    results: dict[int, Result] = {}
    for batch in batches_by_length(lengths, max_rows, max_tokens):
        results.update(zip(batch, run([items[index] for index in batch]), strict=True))
    return [results[index] for index in range(len(items))]


def map_pieces(
    run: Callable[[list[Item]], Iterable[Result]],
    rows: Sequence[Collection[Item]],
    length: Callable[[Item], int],
    max_tokens: int | None,
) -> list[list[Result]]:
    """For each row, the results of its pieces. The pieces of all rows are batched together."""
    pieces = [piece for row in rows for piece in row]
    results = iter(map_by_length(run, pieces, [*map(length, pieces)], max_tokens=max_tokens))
    return [list(islice(results, len(row))) for row in rows]
