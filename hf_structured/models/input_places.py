"""Where the input lies in a call of the backbone, for a head that joins it to outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor


class InputPlaces(NamedTuple):
    ids: Tensor  # `[batch, length]`: the input itself
    places: Tensor  # for each token of the call, its index in the flattened input; negative if it is none of it


CURRENT: ContextVar[InputPlaces | None] = ContextVar("input places", default=None)


@contextmanager
def input_at(ids: Tensor, places: Tensor) -> Iterator[None]:
    """Inside, a perturbation of the input finds its tokens at these places."""
    token = CURRENT.set(InputPlaces(ids, places))
    try:
        yield
    finally:
        CURRENT.reset(token)
