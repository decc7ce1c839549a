"""What taggers and span models share in `export`."""

import numpy as np
from torch import Tensor

from ...formats.corpus import Record
from ...models.words import FIRST_TEXT_PIECE, SPACE_MARKS, WordEncoder
from ..export.exporter import Exporter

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


def listed(scores: np.ndarray) -> list[object]:
    """For the config. JSON has no infinity, so what is forbidden is null."""
    return np.where(scores == -np.inf, np.array(None), scores).tolist()


class WordExporter(Exporter):
    def scores(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model.read_tokens(input_ids=input_ids, attention_mask=attention_mask).logits

    def record(self) -> Record:
        encoder, vocabulary = WordEncoder(self.tokenizer), self.tokenizer.get_vocab()
        skips = self.model.options["word_position"] == FIRST_TEXT_PIECE
        marks = sorted(index for piece, index in vocabulary.items() if skips and piece in SPACE_MARKS)
        rules = {name: getattr(encoder, name) for name in ("opening", "closing", "space", "placeholder")}
        return {"words": rules | {"space_marks": marks}}
