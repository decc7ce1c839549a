"""Runs `hf-structured train` again and again, and kills it at one change to its files after another.

`killing.py FOLDER RECIPE KILLS`. The runs are forks of this process, so that Transformers is imported once.
"""

import atexit
import gc
import json
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

import torch

from hf_structured.cli.main import main
from tests import tiny

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "shutil.rmtree")


def command(recipe, output, kill_at=None):
    """The exit code. Each change under `output` adds a line to its `.changes` file."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    log, count = output.with_suffix(".changes").open("w", buffering=1), 0

    def watch(event, details):
        nonlocal count
        writes = event in CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(details[0]).startswith(str(output)):
            print(event, os.path.relpath(details[0], output), file=log)
            if (count := count + 1) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    os._exit(main(["train", recipe, "--output_dir", str(output)]))


def sweep(folder, recipe, kills):
    folder = Path(folder)
    for module in (
        "hf_structured.workflows.train",
        "datasets",
        "matplotlib.figure",
        "transformers.models.bert.modeling_bert",
    ):
        import_module(module)
    tiny.tagger().decode(input_ids=torch.tensor([[4]]), word_mask=torch.tensor([[True]]))  # loads the kernels
    gc.freeze()
    atexit.register(gc.unfreeze)
    report = {"unbroken": command(recipe, folder / "unbroken"), "killed": {}}
    changes = (folder / "unbroken.changes").read_text().splitlines()
    for at in range(len(changes), 0, -max(1, len(changes) // int(kills))):
        output = folder / f"killed-{at}"
        code = command(recipe, output, at)
        left = [int(path.name.split("-")[1]) for path in output.glob("checkpoint-*")]
        report["killed"][output.name] = {
            "at": changes[at - 1],
            "codes": [code, command(recipe, output)],
            "last checkpoint": max(left, default=0),
            "then": output.with_suffix(".changes").read_text(),
        }
    report["repeated"] = command(recipe, folder / "unbroken")
    report["changes when repeated"] = (folder / "unbroken.changes").read_text()
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    sweep(*sys.argv[1:])
