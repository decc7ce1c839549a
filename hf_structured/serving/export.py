"""Write a model's export, and check it against the model before anything is replaced."""

import logging
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from ..tasks.exporter import Exporter
from . import graphs
from .folder import (
    CONFIG,
    DRAFT,
    FORMAT_VERSION,
    MODEL,
    README,
    SCORES,
    TOKENIZER,
    export_config,
    network_file,
    open_session,
    write_config,
)
from .int8 import quantise
from .tokenizer import ExportedTokenizer
from .tracing import traced

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3  # of a score, as a share of the largest
_UNWRITTEN = "Nothing was written."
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


def write(exporter: Exporter, folder: Path, int8: bool) -> dict[str, Any]:
    """Returns the export's `bytes`, and its scores' `difference` and `int8_difference` from the model's."""
    if not hasattr(exporter.tokenizer, "backend_tokenizer"):
        raise ValueError(f"An export needs a tokenizer.json, which {type(exporter.tokenizer).__name__} cannot write.")
    networks = {name: traced(exporter.model, network) for name, network in exporter.networks().items()}
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=DRAFT, dir=folder) as temporary:
            draft = Path(temporary)
            files, report = graphs.save(networks, exporter, draft), {"difference": _difference(exporter, draft)}
            if not report["difference"] <= TOLERANCE:
                raise ValueError(f"The export's scores are {report['difference']:.2g} off the model's. {_UNWRITTEN}")
            _check_decoding(exporter, draft)
            if int8:
                quantise(networks[SCORES], f"model.{exporter.model.base_model_prefix}")
                files, report["int8_difference"] = graphs.save(networks, exporter, draft), _difference(exporter, draft)
            _describe(exporter, draft, files, int8)
            report["bytes"] = sum(file.stat().st_size for file in draft.iterdir())
            _move(draft, folder)
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
    return report


def _batches(exporter: Exporter) -> list[dict[str, np.ndarray]]:
    """Other shapes than the one traced. The longest row passes the reach of any local attention."""
    return [exporter.batch(lengths) for lengths in ([3], [20, 4], [min(exporter.model.window, 200)])]


@torch.no_grad()
def _difference(exporter: Exporter, draft: Path) -> float:
    session, differences = open_session(draft / network_file(SCORES)), []
    for batch in _batches(exporter):
        inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
        expected, found = exporter.scores(*map(torch.from_numpy, inputs.values())).numpy(), _run(session, inputs)[0]
        expected, found = (exporter.read(scores, batch) for scores in (expected, found))
        differences.append(np.abs(found - expected).max() / max(1, np.abs(expected).max()))
    if not np.isfinite(differences).all():
        raise FloatingPointError(f"The model's scores are not finite. Check its weights. {_UNWRITTEN}")
    return float(max(differences))


@torch.no_grad()
def _check_decoding(exporter: Exporter, draft: Path) -> None:
    session = open_session(draft / MODEL)
    batch = exporter.batch([min(exporter.model.window, 20), 9, 3])
    outputs = _run(session, {value.name: batch[value.name] for value in session.get_inputs()})
    if not exporter.agrees({name: torch.from_numpy(array) for name, array in batch.items()}, *outputs):
        raise ValueError(f"The export's answers differ from the model's. {_UNWRITTEN}")


def _run(session: Any, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    try:
        return session.run(None, inputs)
    except Exception as error:  # ONNX Runtime's classes have no narrower base
        raise ValueError(f"The export does not run on inputs of every shape. {_UNWRITTEN} {error}") from None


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
        **{"format_version": FORMAT_VERSION, "int8": int8, "window": model.window},
        **{name: getattr(tokenizer, name) for name in ("unk_token_id", "truncation_side")},
        "pad_token_id": exporter.pad_id,
        "networks": list(exporter.networks()),
        "file_sizes": {name: (draft / name).stat().st_size for name in graph_files},
        "readme_checksum": zlib.crc32(readme),
        **exporter.record(),
    }
    write_config(draft, model.labels, model.options, record)
    if ExportedTokenizer(draft / TOKENIZER, record)(_AWKWARD_TEXTS)["input_ids"] != tokenizer(_AWKWARD_TEXTS).input_ids:
        raise ValueError(f"{type(tokenizer).__name__} does more to a text than tokenizer.json can hold. {_UNWRITTEN}")


def _move(draft: Path, folder: Path) -> None:
    """Each file is replaced in one step, so a server that has the earlier export open keeps working."""
    earlier, readme = export_config(folder), folder / README
    if earlier and readme.exists() and zlib.crc32(readme.read_bytes()) != earlier.export["readme_checksum"]:
        logger.warning("%s was edited, so it is kept as it is.", readme)
        (draft / README).unlink()
    for name in earlier.export["file_sizes"] if earlier else ():
        if not (draft / name).exists():
            (folder / Path(name).name).unlink(missing_ok=True)
    for file in sorted(draft.iterdir(), key=lambda file: file.name == CONFIG):
        file.replace(folder / file.name)
