"""A run that names one of its own checkpoints takes what it leaves unset from that one, not from the last."""

import json

import hf_structured as hs
from tests.cli.workspace import tagging_settings


def test_unset_arguments_come_from_the_named_checkpoint(tmp_path):
    folder = tmp_path / "run"
    settings = {key: value for key, value in tagging_settings(tmp_path).items() if key != "learning_rate"}
    settings |= {"output_dir": str(folder), "max_steps": 4, "mle_steps": 1, "save_strategy": "steps", "save_steps": 2}

    def last_rate():
        return json.loads((folder / "checkpoint-4" / "training_plan.json").read_bytes())["learning_rate"]

    hs.train(**settings, learning_rate=0.001)
    settings["resume_from_checkpoint"] = str(folder / "checkpoint-2")
    hs.train(**settings, learning_rate=0.002)
    assert last_rate() == 0.002
    hs.train(**settings)
    assert last_rate() == 0.001
