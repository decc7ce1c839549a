"""A classifier's part in `export`."""

import numpy as np
from torch import Tensor

from ..exporter import Exporter

_GRAPH = """
classifier (int64[batch, length] input_ids, int64[batch, length] attention_mask)
  => (int64[batch] label, float[batch, labels] label_scores) {
  scores = Scores (input_ids, attention_mask)
  label = ArgMax <axis = 1, keepdims = 0> (scores)
  label_scores = Softmax (scores)
}
"""

_EXAMPLE = """\
import json
import numpy as np, onnxruntime, tokenizers

config = json.load(open("config.json", encoding="utf-8"))
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")
tokenizer.enable_truncation(config["export"]["window"], direction=config["export"]["truncation_side"])

ids = np.array([tokenizer.encode("Ada Lovelace visited Paris.").ids], np.int64)
label, scores = session.run(["label", "label_scores"], {"input_ids": ids, "attention_mask": np.ones_like(ids)})
print(config["id2label"][str(label[0])], f"{scores[0, label[0]]:.4f}")"""

_NOTES = """\
The graph takes `input_ids` and `attention_mask`, int64 `[batch, length]`, of at most `window` tokens. Pad a batch on
the right with `pad_token_id`, and with 0 in the mask. Both values are in `config.json`, under `export`.

It gives the best `label` `[batch]`, and every label's probability in `label_scores` `[batch, labels]`."""


class ClassifierExporter(Exporter):
    graph, example, notes = _GRAPH, _EXAMPLE, _NOTES

    def agrees(self, batch: dict[str, Tensor], *outputs: np.ndarray) -> bool:
        label, scores = outputs
        expected = self.scores(batch["input_ids"], batch["attention_mask"]).softmax(1).numpy()
        chosen = expected[np.arange(len(label)), label]
        return np.allclose(scores, expected, atol=1e-2) and np.allclose(chosen, expected.max(1), atol=1e-2)
