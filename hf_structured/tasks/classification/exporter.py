"""A classifier's part in `export`."""

import numpy as np
from torch import Tensor

from ...formats.corpus import Record
from ..export.exporter import WINDOWS, Exporter

_WINDOWS = WINDOWS.replace("scores = Scores (ids, mask)", "types = Mul (ids, zero) scores = Scores (ids, mask, types)")

# A row's windows follow each other, so the places of its first and last token tell which they are.
_GRAPH = f"""
classifier (int64[batch, length] input_ids, int64[batch, length] attention_mask)
  => (int64[batch] label, float[batch, labels] label_scores) {{
  {_WINDOWS}
  sizes = Shape (ids)
  window_count = Gather (sizes, zero)
  width = Gather (sizes, one)
  first_places = ReduceMin (places, axis1)
  last_places = ReduceMax (places, axis1)
  firsts = Div (first_places, width)
  lasts = Div (last_places, width)
  all_windows = Range (zero, window_count, one)
  is_begun = GreaterOrEqual (all_windows, firsts)
  is_not_past = LessOrEqual (all_windows, lasts)
  is_own = And (is_begun, is_not_past)
  own = Cast <to = 1> (is_own)
  own_count = ReduceSum (own, axis1)
  summed = MatMul (own, scores)
  logits = Div (summed, own_count)
  label = ArgMax <axis = 1, keepdims = 0> (logits)
  label_scores = Softmax (logits)
}}
"""

_EXAMPLE = """\
import json
import numpy as np, onnxruntime, tokenizers

config = json.load(open("config.json", encoding="utf-8"))
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")

ids = np.array([tokenizer.encode("Ada Lovelace visited Paris.").ids], np.int64)
label, scores = session.run(["label", "label_scores"], {"input_ids": ids, "attention_mask": np.ones_like(ids)})
print(config["id2label"][str(label[0])], f"{scores[0, label[0]]:.4f}")"""

_NOTES = """\
The graph takes single texts as `input_ids` and `attention_mask`, int64 `[batch, length]`. Pad a batch on the right with
`pad_token_id`, and with 0 in the mask. A row longer than `window` is read in overlapping windows, whose logits are
averaged. Both values are in `config.json`, under `export`.

It gives the best `label` `[batch]`, and every label's probability in `label_scores` `[batch, labels]`."""


class ClassifierExporter(Exporter):
    graph, example, notes = _GRAPH, _EXAMPLE, _NOTES
    inputs = ("input_ids", "attention_mask", "token_type_ids")

    def _inputs(self, input_ids: Tensor, attention_mask: Tensor, types: Tensor | None) -> dict[str, Tensor | None]:
        typed = {"token_type_ids": types} if "token_type_ids" in self.tokenizer.model_input_names else {}
        return {"input_ids": input_ids, "attention_mask": attention_mask, **typed}

    def scores(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        return self.model.stock_forward(**self._inputs(input_ids, attention_mask, token_type_ids)).logits

    def record(self) -> Record:
        return {"pairs": True}

    def agrees(self, batch: dict[str, Tensor], *outputs: np.ndarray) -> bool:
        label, scores = outputs
        inputs = self._inputs(batch["input_ids"], batch["attention_mask"], 0 * batch["input_ids"])
        expected = self.model(**inputs, return_dict=True).logits.softmax(1).numpy()
        chosen = expected[np.arange(len(label)), label]
        return np.allclose(scores, expected, atol=1e-2) and np.allclose(chosen, expected.max(1), atol=1e-2)
