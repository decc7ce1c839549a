"""`hf-structured train` under SIGKILL, and under the launcher with the configs in recipes/accelerate."""

import json
import signal

import pytest
from accelerate.commands.config.config_args import load_config_from_file

import hf_structured as hs
from hf_structured.cli.main import main
from tests.distributed.launching import CONFIGS, LIMIT, free_port, run_together, write_recipe
from tests.runs import PLAIN_SGD, checkpoint_steps, relative_error, weights

pytestmark = [pytest.mark.slow, pytest.mark.timeout(LIMIT + 120)]


def results(folder):
    scores = json.loads((folder / "all_results.json").read_text())
    return {key: scores[key] for key in ("eval_f1", "eval_loss")}


def test_after_sigkill_the_same_command_ends_with_the_same_model(tmp_path):
    saving = {"save_strategy": "steps", "save_steps": 1, "save_total_limit": 1}
    recipe = write_recipe(tmp_path, dropout=0.1, per_device_train_batch_size=4, learning_rate=1e-3, **saving)
    run_together(tmp_path, ["-m", "tests.distributed.killing", tmp_path, recipe, "12"])
    report, unbroken = json.loads((tmp_path / "report.json").read_text()), tmp_path / "unbroken"

    assert report["unbroken"] == 0
    assert any(".saving/" in run["at"] for run in report["killed"].values())
    for name, run in report["killed"].items():
        folder = tmp_path / name
        assert run["codes"] == [-signal.SIGKILL, 0], run["at"]
        saves = run["then"].count(".saving/trainer_state.json")
        assert saves == 5 - run["last checkpoint"], run["at"]  # no step is redone
        assert (folder / "model.safetensors").read_bytes() == (unbroken / "model.safetensors").read_bytes(), run["at"]
        assert results(folder) == results(unbroken)
        assert {2, 5} <= set(checkpoint_steps(folder))

    assert report["repeated"] == 1
    assert "holds a finished run" in (tmp_path / "log").read_text()
    assert set(report["changes when repeated"].splitlines()) <= {"os.mkdir ."}


@pytest.mark.parametrize(("config", "machines"), [("multi_gpu.yaml", 1), ("multi_machine.yaml", 2)])
def test_the_launcher_gives_the_model_of_one_process(tmp_path, config, machines):
    recipe = write_recipe(tmp_path, **PLAIN_SGD)
    launch = ["-m", "accelerate.commands.launch", "--config_file", CONFIGS / config, "--mixed_precision", "no"]
    launch += ["--num_processes", "2", "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    train = ["train", recipe, "--output_dir", str(tmp_path / "two"), "--per_device_train_batch_size", "4"]
    run_together(
        tmp_path, *([*launch, "--machine_rank", str(n), "-m", "hf_structured", *train] for n in range(machines))
    )
    assert main(["train", recipe, "--output_dir", str(tmp_path / "one"), "--per_device_train_batch_size", "8"]) == 0

    load = hs.AutoStructuredModelForTokenClassification.from_pretrained
    assert (tmp_path / "two" / "checkpoint-5" / "rng_state_1.pth").exists()
    assert relative_error(weights(load(tmp_path / "two")), weights(load(tmp_path / "one"))) < 1e-5
    assert results(tmp_path / "two") == pytest.approx(results(tmp_path / "one"), rel=1e-4)


def test_accelerate_reads_the_fsdp_config():
    config = load_config_from_file(str(CONFIGS / "fsdp2.yaml"))
    assert config.distributed_type == "FSDP"
    assert config.fsdp_config["fsdp_version"] == 2
    assert config.fsdp_config["fsdp_state_dict_type"] == "FULL_STATE_DICT"
