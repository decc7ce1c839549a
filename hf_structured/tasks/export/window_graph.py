"""`window_plan.plan` for each row of a batch, in ONNX's text form, so that an exported graph takes any length."""

import numpy as np

from ...models.window_plan import stride

# Gives `token_scores`, the network's for the tokens of all windows, and `places` `[batch, length]` among those.
WINDOWS = """
shape = Shape (input_ids)
length = Shape <start = 1> (input_ids)
fits = LessOrEqual (length, window)
ids, mask, places = If (fits) <
  then_branch = short () => (int64[?, ?] same_ids, int64[?, ?] same_mask, int64[?, ?] same_places) {
    same_ids = Identity (input_ids)
    same_mask = Identity (attention_mask)
    size = Size (input_ids)
    flat_places = Range (zero, size, one)
    same_places = Reshape (flat_places, shape)
  },
  else_branch = long () => (int64[?, ?] cut_ids, int64[?, ?] cut_mask, int64[?, ?] cut_places) {
    kept, order = TopK (attention_mask, length)
    packed = GatherElements <axis = 1> (input_ids, order)
    lengths = ReduceSum (attention_mask, axis1)
    reach = Max (lengths, window)
    final_column = Sub (reach, one)
    last = Sub (final_column, inner)
    before_last = Sub (last, one)
    rounded_up = Add (before_last, stride_less_one)
    further = Div (rounded_up, stride)
    counts = Add (further, one)
    most = ReduceMax <keepdims = 0> (counts)
    numbers = Range (zero, most, one)
    live = Less (numbers, counts)
    steps = Mul (numbers, stride)
    even_starts = Add (steps, one)
    starts = Min (even_starts, last)

    starts3 = Unsqueeze (starts, axis2)
    final3 = Unsqueeze (final_column, axis2)
    lengths3 = Unsqueeze (lengths, axis2)
    inside = Mul (starts3, is_inside)
    closing = Mul (final3, is_closing)
    shifted = Add (inside, closing)
    columns = Add (shifted, offsets)
    present = Less (columns, lengths3)
    all_mask = Cast <to = 7> (present)
    flat_columns = Flatten (columns)
    all_ids = GatherElements <axis = 1> (packed, flat_columns)
    id_rows = Reshape (all_ids, window_rows)
    mask_rows = Reshape (all_mask, window_rows)
    flat_live = Reshape (live, flat)
    cut_ids = Compress <axis = 0> (id_rows, flat_live)
    cut_mask = Compress <axis = 0> (mask_rows, flat_live)

    seen = CumSum (attention_mask, one)
    seen_or_first = Max (seen, one)
    rank = Sub (seen_or_first, one)
    previous = Sub (even_starts, stride)
    pairs = Add (starts, previous)
    doubled_borders = Add (pairs, inner)
    borders = Div (doubled_borders, two)
    is_later = Greater (numbers, zero)
    has_border = And (live, is_later)
    real_borders = Where (has_border, borders, length)
    borders3 = Unsqueeze (real_borders, axis1)
    rank3 = Unsqueeze (rank, axis2)
    is_past = GreaterOrEqual (rank3, borders3)
    past = Cast <to = 7> (is_past)
    owner = ReduceSum <keepdims = 0> (past, axis2)
    own_start = GatherElements <axis = 1> (starts, owner)
    earlier = CumSum <exclusive = 1> (counts, zero)
    own_window = Add (earlier, owner)
    window_place = Mul (own_window, window)
    from_start = Sub (rank, own_start)
    column = Add (from_start, one)
    cut_places = Add (window_place, column)
  }
>
scores = Scores (ids, mask)
token_scores = Flatten <axis = 2> (scores)
"""


def window_constants(window: int) -> dict[str, np.ndarray]:
    columns = np.arange(window)
    is_inside = (columns > 0) & (columns < window - 1)
    integers = {
        **{"zero": 0, "one": 1, "two": 2, "axis1": [1], "axis2": [2], "flat": [-1], "window_rows": [-1, window]},
        **{"window": window, "inner": window - 2, "stride": stride(window), "stride_less_one": stride(window) - 1},
        **{"is_inside": is_inside, "is_closing": columns == window - 1, "offsets": (columns - 1) * is_inside},
    }
    return {name: np.array(value, np.int64) for name, value in integers.items()}
