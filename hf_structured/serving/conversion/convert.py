"""Write a model's export, and check it against the model before anything is replaced."""

import logging
import math
import zlib
from pathlib import Path

from tokenizers import Tokenizer

from ...formats.io.staging import replacing_files
from ...tasks.export.exporter import Exporter
from ..folder import (
    FORMAT_VERSION,
    README,
    SCORES,
    TOKENIZER,
    export_config,
    write_config,
)
from ..tokenizer import ExportedTokenizer
from . import graphs
from .checks import UNWRITTEN, check_decoding, check_scores, check_trace, expected_scores, score_differences
from .int8 import quantize
from .tracing import LONGEST, quietly, traced

logger = logging.getLogger(__name__)

_AWKWARD_TEXTS = ["Ada Lovelace visited Zu\u0308rich.", " don't  e-mail\t1.50\n", "東京 👍🏽 [SEP] </s>", ""]

_README = """# A {noun} in ONNX

Exported by hf_structured, in {precision}. To serve it, `pip install onnxruntime tokenizers` and run this in the folder:

```python
{example}
```

{notes}

`hf_structured.pipeline("{task}", FOLDER)` also opens the folder, without torch or Transformers. It takes raw text,
reads it as the model was trained to, and applies any calibration and threshold, which the graph alone does not.
Only it needs the small `.onnx` files, which are parts of the graph and read their weights from `model.onnx`.
"""


def write(exporter: Exporter, folder: Path, int8: bool) -> dict[str, float]:
    """Returns the export's `bytes`, and its scores' `difference` and `int8_difference` from the model's."""
    if not hasattr(exporter.tokenizer, "backend_tokenizer"):
        raise ValueError(f"An export needs a tokenizer.json, which {type(exporter.tokenizer).__name__} cannot write.")
    with quietly():
        expected = expected_scores(exporter)
    networks = {name: traced(exporter.model, network) for name, network in exporter.networks().items()}
    longest = networks[SCORES].meta.get(LONGEST, math.inf)
    check_trace(longest, exporter.model.window)
    earlier = export_config(folder)
    with replacing_files(folder, stale=earlier.export["file_sizes"] if earlier else ()) as draft:
        files = graphs.save(networks, exporter, draft)
        differences = score_differences(expected, draft)
        check_scores(differences, longest)
        check_decoding(exporter, draft)
        report = {"difference": max(differences.values())}
        if int8:
            quantize(networks[SCORES], f"model.{exporter.model.base_model_prefix}")
            files = graphs.save(networks, exporter, draft)
            report["int8_difference"] = max(score_differences(expected, draft).values())
        _describe(exporter, draft, files, int8)
        report["bytes"] = sum(file.stat().st_size for file in draft.iterdir())
        readme = folder / README
        if earlier and readme.exists() and zlib.crc32(readme.read_bytes()) != earlier.export["readme_checksum"]:
            logger.warning("%s was edited, so it is kept as it is.", readme)
            (draft / README).unlink()
    return report


def _describe(exporter: Exporter, draft: Path, graph_files: list[str], int8: bool) -> None:
    """Write the tokenizer, the README and the config."""
    model, tokenizer = exporter.model, exporter.tokenizer
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    (draft / TOKENIZER).write_bytes(backend.to_str().encode())
    texts = {"noun": exporter.task.noun, "task": model.task, "example": exporter.example, "notes": exporter.notes}
    readme = _README.format(precision="int8" if int8 else "float32", **texts).encode()
    (draft / README).write_bytes(readme)
    record = {
        "format_version": FORMAT_VERSION,
        "int8": int8,
        "window": model.window,
        "unk_token_id": tokenizer.unk_token_id,
        "truncation_side": tokenizer.truncation_side,
        "pad_token_id": exporter.pad_id,
        "networks": list(exporter.networks()),
        "file_sizes": {name: (draft / name).stat().st_size for name in graph_files},
        "readme_checksum": zlib.crc32(readme),
        **exporter.record(),
    }
    write_config(draft, model.labels, model.options, record)
    if ExportedTokenizer(draft / TOKENIZER, record)(_AWKWARD_TEXTS)["input_ids"] != tokenizer(_AWKWARD_TEXTS).input_ids:
        raise ValueError(f"{type(tokenizer).__name__} does more to a text than tokenizer.json can hold. {UNWRITTEN}")
