"""Write a tiny recipe, and run commands in processes of their own."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml

from tests import tiny

LIMIT = 900
ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "recipes" / "accelerate"


def write_recipe(folder, dropout=0.0, **settings):
    model = tiny.tagger()
    model.config.hidden_dropout_prob = dropout
    model.save_pretrained(folder / "base")
    tiny.tokenizer().save_pretrained(folder / "base")
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tiny.tagged_rows(11)))
    files = {"train_file": str(folder / "rows.jsonl"), "validation_file": str(folder / "rows.jsonl")}
    run = {"scheme": "IOB2", "objective": "hinge", "mle_steps": 2, "max_steps": 5, "use_cpu": True, **settings}
    recipe = {"task": "token-classification", "model_name_or_path": str(folder / "base"), **files, **run}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return str(folder / "recipe.yaml")


def run_together(folder, *commands):
    """Each in a process group of its own, which is ended whatever happens."""

    def end(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with ExitStack() as stack, (folder / "log").open("w") as log:
        options = {"cwd": ROOT, "env": environment | {"HF_HUB_OFFLINE": "1"}, "stdout": log, "stderr": log}
        processes = [subprocess.Popen([sys.executable, *c], start_new_session=True, **options) for c in commands]
        for process in processes:
            stack.callback(end, process)
        assert not any(process.wait(LIMIT) for process in processes), (folder / "log").read_text()[-4000:]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
