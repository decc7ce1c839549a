"""A task's part in `export`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ...formats.corpus import Record
from ...models.head import Head
from ...models.window_plan import padded, stride
from ...models.words import FIRST_TEXT_PIECE, SPACE_MARKS, WordEncoder
from .. import collator_for, task_of

# `window_plan.plan` for each row of a batch, in ONNX's text form, so that an exported graph takes any length.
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
INPUT_NOTES = """\
The graph takes `input_ids`, `attention_mask` and `word_mask`, all int64 `[batch, length]`. `word_mask` is 1 at one
token of each word. Pad a batch with `pad_token_id`, and with 0 in both masks. A row longer than `window` is read in
overlapping windows. These values, and any named below, are in `config.json`, under `export`."""

WORD_LINES = """\
import json, unicodedata
import numpy as np, onnxruntime, tokenizers

config = json.load(open("config.json", encoding="utf-8"))
rules = config["export"]["words"]
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")
tokenizer.encode_special_tokens = True  # a word that spells [SEP] is text

words = ["Ada", "Lovelace", "visited", "Paris", "."]
ids, places = list(rules["opening"]), []
for word in words:
    text = unicodedata.normalize("NFC", rules["space"] + word if places else word)
    pieces = tokenizer.encode(text, add_special_tokens=False).ids
    places.append(len(ids) + (len(pieces) > 1 and pieces[0] in rules["space_marks"]))
    ids += pieces or rules["placeholder"]
ids = np.array([ids + rules["closing"]], np.int64)
inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "word_mask": np.zeros_like(ids)}
inputs["word_mask"][0, places] = 1
"""
"""For a README's example: what `WordEncoder` does, from the record's `words`."""


class Network(NamedTuple):
    run: Callable[..., Tensor]
    inputs: dict[str, tuple[np.ndarray, tuple[str, ...]]]  # an example of each, and the names of its axes that vary


class Exporter(ABC):
    graph: ClassVar[str]  # the whole graph in ONNX's text form, in which a node such as `Scores` stands for a network
    example: ClassVar[str]  # in the README: code that serves the folder
    notes: ClassVar[str]  # and what the graph takes and gives
    inputs: ClassVar[tuple[str, ...]] = ("input_ids", "attention_mask")  # of the backbone

    def __init__(self, model: Head, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model, self.tokenizer, self.task = model, tokenizer, task_of(model)
        self.pad_id = collator_for(model, tokenizer).pad_id

    def networks(self) -> dict[str, Network]:
        """What is traced, by name. A task may add small ones to the backbone's."""
        batch = self.batch([7, 5, 3])
        return {"scores": Network(self.scores, {name: (batch[name], ("batch", "length")) for name in self.inputs})}

    @abstractmethod
    def scores(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """The backbone, for rows that fit its window."""

    def read(self, scores: np.ndarray, batch: dict[str, np.ndarray]) -> np.ndarray:
        """Those of the scores that mean anything: where each token has its own, not the padding's."""
        return scores[batch["attention_mask"] > 0] if scores.ndim == 3 else scores

    def constants(self) -> dict[str, np.ndarray]:
        """The values that `graph` uses and does not define."""
        window = self.model.window
        columns = np.arange(window)
        is_inside = (columns > 0) & (columns < window - 1)
        integers = {
            **{"zero": 0, "one": 1, "two": 2, "axis1": [1], "axis2": [2], "flat": [-1], "window_rows": [-1, window]},
            **{"window": window, "inner": window - 2, "stride": stride(window), "stride_less_one": stride(window) - 1},
            **{"is_inside": is_inside, "is_closing": columns == window - 1, "offsets": (columns - 1) * is_inside},
        }
        return {name: np.array(value, np.int64) for name, value in integers.items()}

    def record(self) -> Record:
        """What the pipeline and the README's example need in the config, under `export`."""
        return {}

    @abstractmethod
    def agrees(self, batch: dict[str, Tensor], *outputs: np.ndarray) -> bool:
        """Whether the whole graph's outputs are the model's own answers, but for rounding."""

    def batch(self, lengths: list[int]) -> dict[str, np.ndarray]:
        """Rows of so many random tokens, between the tokenizer's markers. At most some forty in a row begin a word.

        A text that repeats itself would look the same to sparse attention as to full.
        """
        count = min(len(self.tokenizer), self.model.config.get_text_config().vocab_size)
        plain = np.setdiff1d(np.arange(count), self.tokenizer.all_special_ids)
        random = np.random.default_rng(0)
        encoder = WordEncoder(self.tokenizer)
        markers = len(encoder.opening) + len(encoder.closing)
        rows = [[*encoder.opening, *random.choice(plain, max(n - markers, 1)), *encoder.closing] for n in lengths]
        ids, mask = padded(rows, self.pad_id)
        columns, step = np.arange(ids.shape[1]), 1 + ids.shape[1] // 60
        is_word = (columns % step == 0) & (columns // step % 3 > 0)
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids, "word_mask": mask * is_word}


def listed(scores: np.ndarray) -> list[object]:
    """For the config. JSON has no infinity, so what is forbidden is null."""
    return np.where(scores == -np.inf, np.array(None), scores).tolist()


class WordExporter(Exporter):
    """What taggers and span models share."""

    def scores(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model.read_tokens(input_ids=input_ids, attention_mask=attention_mask).logits

    def record(self) -> Record:
        encoder, vocabulary = WordEncoder(self.tokenizer), self.tokenizer.get_vocab()
        skips = self.model.options["word_position"] == FIRST_TEXT_PIECE
        marks = sorted(index for piece, index in vocabulary.items() if skips and piece in SPACE_MARKS)
        rules = {name: getattr(encoder, name) for name in ("opening", "closing", "space", "placeholder")}
        return {"words": rules | {"space_marks": marks}}
