"""Batches of like lengths."""

import pytest

from hf_structured.models.by_length import batches_by_length, map_by_length

LENGTHS = [3, 10, 0, 9, 3, 4]


@pytest.mark.parametrize(
    ("limits", "batches"),
    [
        ({}, [[1, 3, 5, 0, 4, 2]]),
        ({"max_rows": 4}, [[1, 3, 5, 0], [4, 2]]),
        ({"max_tokens": 8}, [[1], [3], [5, 0], [4, 2]]),
        ({"max_padding": 0.25}, [[1, 3], [5, 0, 4], [2]]),
    ],
)
def test_each_limit_ends_a_batch(limits, batches):
    assert list(batches_by_length(LENGTHS, **limits)) == batches


def test_results_come_in_the_order_of_the_items():
    batch_of_each = map_by_length(lambda some: ["".join(some)] * len(some), "abcdef", LENGTHS, 3)
    assert batch_of_each == ["aec", "bdf", "aec", "bdf", "aec", "bdf"]
    assert map_by_length(list, [], []) == []
