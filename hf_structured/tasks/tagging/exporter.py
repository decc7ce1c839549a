"""A tagger's part in `export`. Its graph holds the windows, the network, Viterbi and the marginals.

The chain has one state more than there are tags, in which every row begins. A position that is no word leaves the
state as it is. Forbidden is a huge negative number, since runtimes disagree on the log-sum-exp of -inf.
"""

import numpy as np
import torch
from torch import Tensor

from ...formats.corpus import Record
from ...spaces.chain.kernels import reference
from ...spaces.outputs import PAD
from ..export.exporter import INPUT_NOTES, WINDOWS, WORD_LINES, WordExporter, listed

FORBIDDEN = -1e30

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

_GRAPH = f"""
tagger (int64[batch, length] input_ids, int64[batch, length] attention_mask, int64[batch, length] word_mask)
  => (int64[batch, length] tags, float[batch, length] tag_scores) {{
  {WINDOWS}
  places_by_time = Transpose (places)
  tag_emissions = Gather (token_scores, places_by_time)
  emissions = Pad (tag_emissions, one_more_state)
  words = Cast <to = 9> (word_mask)
  words_by_time = Transpose (words)
  is_word = Unsqueeze (words_by_time, axis2)

  batch = Shape <end = 1> (input_ids)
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

_EXAMPLE = f"""{WORD_LINES}
tags, scores = session.run(["tags", "tag_scores"], inputs)
for word, at in zip(words, places):
    print(word, config["id2label"][str(tags[0, at])], f"{{scores[0, at]:.4f}}")"""

_NOTES = f"""{INPUT_NOTES}

It gives `tags`, the best legal tag sequence with -100 off the words, and `tag_scores`, the probability of each of those
tags, with 0 off the words. Both are `[batch, length]`."""


class TaggerExporter(WordExporter):
    graph, example, notes = _GRAPH, _EXAMPLE, _NOTES

    def constants(self) -> dict[str, np.ndarray]:
        moves = self.model.moves()
        scores = {
            "moves": np.pad(np.vstack([moves.transitions, moves.start]), [(0, 0), (0, 1)], constant_values=FORBIDDEN),
            "begin": [*[FORBIDDEN] * len(moves.start), 0],
            "end": [*moves.end, FORBIDDEN],
            "least_legal": FORBIDDEN / 2,
        }
        floats = {name: np.array(np.array(value, np.float32).clip(FORBIDDEN)) for name, value in scores.items()}
        integers = {"padding": np.array(PAD, np.int64), "one_more_state": np.array([0, 0, 0, 0, 0, 1], np.int64)}
        return super().constants() | floats | integers

    def record(self) -> Record:
        moves = self.model.moves()
        tables = {name: listed(getattr(moves, name)) for name in ("transitions", "start", "end")}
        return super().record() | tables

    def agrees(self, batch: dict[str, Tensor], *outputs: np.ndarray) -> bool:
        """Where two paths all but tie, rounding may choose either. So the path is judged by its score."""
        tags, scores = map(torch.from_numpy, outputs)
        found = self.model.chain(self.model(**batch).logits, batch["word_mask"])
        chain = found.emissions, found.transitions, found.start, found.end, found.mask
        paths, best = reference.topk(*chain, 1)  # the plain torch programs, which need no compiling
        if not torch.equal(tags == PAD, paths[:, 0] == PAD):
            return False
        lost = (best - reference.path_scores(*chain, tags[:, None]))[best > -torch.inf]
        marginals = reference.marginals(*chain).gather(2, tags.clamp(min=0)[..., None])[..., 0]
        return bool((lost < 1e-2).all()) and torch.allclose(scores, marginals, atol=1e-2)
