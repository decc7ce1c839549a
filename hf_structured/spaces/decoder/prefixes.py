"""A row's candidates mostly begin alike, and a decoder's state depends only on the prefix before it."""

import torch
from torch import Tensor

from ..repeats import distinct_rows


def prefix_ids(history: Tensor) -> Tensor:
    """For `history` `[batch, k, length]`, ids of that shape, equal just where the row and the earlier tokens are."""
    batch, k, length = history.shape
    rows = torch.arange(batch, device=history.device)[:, None, None].expand(-1, k, 1)
    # Sorted, the candidates that share a prefix are neighbours.
    ordered, places = distinct_rows(torch.cat([rows, history[..., :-1]], -1).flatten(0, 1))
    is_new = torch.ones_like(ordered)
    is_new[1:] = (ordered[1:] != ordered[:-1]).cumsum(1) > 0
    ids = (is_new.cumsum(0) - 1) * length + torch.arange(length, device=history.device)
    return ids[places].view_as(history)
