"""A tagger's whole graph in ONNX's text form: windows, the network, Viterbi and the marginals.

The chain has one state more than there are tags, in which every row begins. A position that is no word leaves the
state as it is. Forbidden is a huge negative number, since runtimes disagree on the log-sum-exp of -inf.
"""

import numpy as np

from ...models.window_plan import stride
from .recursions import Moves

FORBIDDEN = -1e30

# As `window_plan.plan`, for each row. It gives the windows of all rows, and each token's place in them.
_WINDOWS = """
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
"""

# Both recursions lower their scores to a maximum of zero at each word, which keeps float32 exact on long rows.
_FORWARD = """
best, unused_alpha, total, pointers, alphas = Scan (begun, begun, no_scores, emissions, is_word) <
  num_scan_inputs = 2,
  body = forward (
    float[?, ?] f_best, float[?, ?] f_alpha, float[?, ?] f_total, float[?, ?] f_emitted, bool[?, ?] f_word
  ) => (
    float[?, ?] new_best, float[?, ?] new_alpha, float[?, ?] new_total, int64[?, ?] pointer, float[?, ?] alpha_out
  ) {
    best3 = Unsqueeze (f_best, axis2)
    options = Add (best3, moves)
    pointer = ArgMax <axis = 1, keepdims = 0> (options)
    arrived = ReduceMax <keepdims = 0> (options, axis1)
    reached = Add (arrived, f_emitted)
    top = ReduceMax (reached, axis1)
    lowered = Sub (reached, top)
    new_best = Where (f_word, lowered, f_best)
    summed = Add (f_total, top)
    new_total = Where (f_word, summed, f_total)

    alpha3 = Unsqueeze (f_alpha, axis2)
    terms = Add (alpha3, moves)
    inflow = ReduceLogSumExp <keepdims = 0> (terms, axis1)
    weights = Add (inflow, f_emitted)
    normalised = LogSoftmax (weights)
    new_alpha = Where (f_word, normalised, f_alpha)
    alpha_out = Identity (new_alpha)
  }
>
"""

_BACKWARD = """
unused_tag, unused_beta, path, marginals = Scan (last_tag, ends, emissions, is_word, pointers, alphas) <
  num_scan_inputs = 4, scan_input_directions = [1, 1, 1, 1], scan_output_directions = [1, 1],
  body = backward (
    int64[?, ?] b_tag, float[?, ?] b_beta,
    float[?, ?] b_emitted, bool[?, ?] b_word, int64[?, ?] b_pointer, float[?, ?] b_alpha
  ) => (int64[?, ?] new_tag, float[?, ?] new_beta, int64[?, ?] tag_out, float[?, ?] marginal) {
    tag_out = Identity (b_tag)
    joint = Add (b_alpha, b_beta)
    shares = Softmax (joint)
    marginal = GatherElements <axis = 1> (shares, b_tag)
    pointed = GatherElements <axis = 1> (b_pointer, b_tag)
    new_tag = Where (b_word, pointed, b_tag)

    onward = Add (b_beta, b_emitted)
    onward3 = Unsqueeze (onward, axis1)
    exits = Add (onward3, moves)
    outflow = ReduceLogSumExp <keepdims = 0> (exits, axis2)
    beta = LogSoftmax (outflow)
    new_beta = Where (b_word, beta, b_beta)
  }
>
"""

GRAPH = f"""
tagger (int64[batch, length] input_ids, int64[batch, length] attention_mask, int64[batch, length] word_mask)
  => (int64[batch, length] tags, float[batch, length] tag_scores) {{
  shape = Shape (input_ids)
  batch = Shape <end = 1> (input_ids)
  length = Shape <start = 1> (input_ids)
  fits = LessOrEqual (length, window)
  {_WINDOWS}
  scores = Scores (ids, mask)
  token_scores = Flatten <axis = 2> (scores)
  places_by_time = Transpose (places)
  tag_emissions = Gather (token_scores, places_by_time)
  emissions = Pad (tag_emissions, one_more_state)
  words = Cast <to = 9> (word_mask)
  words_by_time = Transpose (words)
  is_word = Unsqueeze (words_by_time, axis2)

  column_shape = Concat <axis = 0> (batch, axis1)
  no_scores = ConstantOfShape (column_shape)
  begun = Add (no_scores, begin)
  ends = Add (no_scores, end)
  {_FORWARD}
  closed = Add (best, end)
  last_tag = ArgMax <axis = 1> (closed)
  {_BACKWARD}
  last_score = ReduceMax (closed, axis1)
  path_score = Add (total, last_score)
  is_legal = Greater (path_score, least_legal)
  is_tagged = And (words, is_legal)
  path2 = Squeeze (path, axis2)
  marginals2 = Squeeze (marginals, axis2)
  all_tags = Transpose (path2)
  all_scores = Transpose (marginals2)
  tags = Where (is_tagged, all_tags, padding)
  tag_scores = Where (is_tagged, all_scores, no_scores)
}}
"""


def constants(moves: Moves, window: int) -> dict[str, np.ndarray]:
    tags, columns = len(moves.start), np.arange(window)
    is_inside = (columns > 0) & (columns < window - 1)
    scores = {
        "moves": np.pad(np.vstack([moves.transitions, moves.start]), [(0, 0), (0, 1)], constant_values=FORBIDDEN),
        "begin": [*[FORBIDDEN] * tags, 0],
        "end": [*moves.end, FORBIDDEN],
        "least_legal": FORBIDDEN / 2,
    }
    integers = {
        **{"zero": 0, "one": 1, "two": 2, "axis1": [1], "axis2": [2], "flat": [-1], "padding": -100},
        **{"window": window, "inner": window - 2, "stride": stride(window), "stride_less_one": stride(window) - 1},
        **{"window_rows": [-1, window], "one_more_state": [0, 0, 0, 0, 0, 1]},
        **{"is_inside": is_inside, "is_closing": columns == window - 1, "offsets": (columns - 1) * is_inside},
    }
    return {name: np.array(np.maximum(value, FORBIDDEN), np.float32) for name, value in scores.items()} | {
        name: np.array(value, np.int64) for name, value in integers.items()
    }
