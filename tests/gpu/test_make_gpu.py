"""What `make gpu` runs, as far as a CPU can show it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import chain, gpu, gpu_steps
from benchmarks.steps import DECODER_OBJECTIVES, TAGGER_OBJECTIVES

ROOT = Path(__file__).parents[2]
BERT = {"vocab_size": 40, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
T5 = {"vocab_size": 40, "d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}


def toy_report():
    setting = gpu_steps.Setting("cpu", rows=2, words=4, tokens=3, budget=1e-9, rounds=1, bert=BERT, t5=T5)
    gpu.report([(2, 4, 3)], [(2, 4, 3)], setting)


def test_the_benchmarks_at_a_toy_size(capsys):
    toy_report()
    printed = capsys.readouterr().out
    timed = [line.split(" | ")[0][2:] for line in printed.splitlines() if " ms " in line]
    taggers = ["stock", *{"pytorch-crf"}.intersection(chain.PEERS), *TAGGER_OBJECTIVES]
    assert timed == [*["2×4×3"] * 3, *taggers, "stock", *DECODER_OBJECTIVES, "generate", "decode"]


@pytest.mark.slow
def test_the_tests_and_benchmarks_need_neither_peers_nor_datasets():
    script = """
import sys, pytest
sys.modules.update(dict.fromkeys(["datasets", "evaluate", "torchcrf", "torch_struct"]))
assert pytest.main(["-q", "--collect-only", "-m", "gpu and not slow", "tests/gpu", "tests/kernels"]) == 0
from tests.gpu.test_make_gpu import toy_report
toy_report()
"""
    found = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert found.returncode == 0, found.stdout[-2000:] + found.stderr[-2000:]
    assert "| decode |" in found.stdout and "| pytorch-crf" not in found.stdout


@pytest.mark.slow
def test_without_a_gpu_it_says_so_and_runs_nothing():
    command, hidden = ["make", "-s", "gpu", f"PYTHON={sys.executable}"], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    found = subprocess.run(command, cwd=ROOT, env=hidden, capture_output=True, text=True)
    assert found.returncode and not found.stdout and found.stderr.startswith("make gpu needs an NVIDIA GPU")
