"""Tiny models whose answers depend on every weight, and ways to run their exports."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests import tiny

TEXTS = [" ".join(row["tokens"]) for row in tiny.tagged_rows(9)]
TEXTS += ["", "👍🏽 e\u0301 bob\t lee,我rome. </s>", " ".join(TEXTS * 2), "Ann lee. Rome\n\nbob lee. " * 12]


@torch.no_grad()
def randomised(kind="bert", make=tiny.tagger, **options):
    model = make(kind, **options)
    for name, weight in model.named_parameters():
        weight.normal_(std=1 if "crf" in name else 0.3)
    return model


def session_of(folder):
    import onnxruntime

    return onnxruntime.InferenceSession(folder / "model.onnx")


def random_batch(lengths, seed=0):
    rng = np.random.default_rng(seed)
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids, words = rng.integers(4, 14, mask.shape), rng.random(mask.shape) < 0.7
    return {"input_ids": ids * mask, "attention_mask": mask, "word_mask": words * mask}


def approximately(value, tolerance=1e-4):
    """`value`, with each float in it open to rounding."""
    if isinstance(value, dict):
        return {key: approximately(item, tolerance) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item, tolerance) for item in value]
    return pytest.approx(value, abs=tolerance) if isinstance(value, float) else value


def run_without(packages, code, **options):
    """What the code prints in a process that cannot import these packages."""
    code = f"import sys; sys.modules.update(dict.fromkeys({packages}))\n{code}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def readme_output(folder):
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    lines = run_without(["torch", "transformers", "hf_structured", "onnx"], code, cwd=folder).splitlines()
    return [[*names, float(score)] for *names, score in map(str.split, lines)]
