"""Find repeats among ids and outputs, with operators that every device has."""

import torch
from torch import Tensor


def distinct(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The index of each id's first use in `ids` `[n]`, and for each entry its id's place in that list."""
    ordered, order = ids.sort(stable=True)  # not scatter_reduce, which Apple's MPS has lacked for int64
    is_new = torch.ones_like(ids, dtype=torch.bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return order[is_new], torch.empty_like(order).scatter_(0, order, is_new.cumsum(0) - 1)


def distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct ones of `rows` `[n, length]`, sorted, and each row's place among them."""
    # On MPS, not every release of torch has `unique` along a dimension.
    ordered, places = (rows.cpu() if rows.is_mps else rows).unique(dim=0, return_inverse=True)
    return ordered.to(rows.device), places.to(rows.device)
