"""No saved byte holds a secret, a local path or a training row."""

import json

import pytest
import torch

import hf_structured as hs
from tests import tiny
from tests.cli.workspace import flags, tagging_settings, write_columns
from tests.commands import output_of
from tests.runs import trained


def files_with_canary(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return {path.name for path in files if b"canary" in path.read_bytes().lower()}


@pytest.mark.parametrize("lora", [None, "{r: 2}"])
def test_a_command_saves_no_token_path_or_row(tmp_path, capsys, lora):
    (home := tmp_path / "canary-home").mkdir()
    settings = tagging_settings(home) | {"hub_token": "hf_CANARY", "model_kwargs": "{token: hf_CANARY}", "lora": lora}
    write_columns(settings["train_file"], [*tiny.tagged_rows(16), {"tokens": ["Canary"], "tags": ["B-PER"]}])
    output_of(capsys, "train", *flags(**settings, objective="auto", save_steps=2))
    folder = settings["output_dir"]
    assert files_with_canary(folder) == ({"adapter_config.json"} if lora else set())  # an adapter needs its base
    assert hs.pipeline("token-classification", folder)("ann") is not None
    assert torch.load(folder / "training_args.bin", weights_only=False).hub_token is None


def test_the_saved_recipe_finds_its_files_after_all_have_moved(tmp_path):
    (home := tmp_path / "home").mkdir()
    first = hs.train(**tagging_settings(home))
    moved = home.rename(tmp_path / "moved")
    again = hs.train(moved / "out" / "training_recipe.yaml", output_dir=moved / "again")
    assert again["eval_loss"] == first["eval_loss"]


def judge(completions, api_key, rules, **_):
    assert api_key == "CANARY" and "canary" in rules
    return [len(text) for text in completions]


def test_a_rewards_key_and_path_stay_out_of_the_records(tmp_path):
    cost = {"name": f"{__name__}:judge", "api_key": "CANARY", "rules": str(tmp_path / "canary" / "rules.txt")}
    settings = {"objective": "minimum_risk", "objective_kwargs": {"cost": cost}, "generation_max_length": 3}
    settings |= {"save_strategy": "steps", "save_steps": 1, "max_steps": 2, "rows": 4}
    trained(tmp_path, "decoder", **settings).create_model_card()
    assert not files_with_canary(tmp_path)
    assert "rules.txt" in json.dumps(json.loads((tmp_path / "config.json").read_text())["structured"]["training"])
    assert trained(tmp_path, "decoder", resume=True, **settings).state.global_step == 2
