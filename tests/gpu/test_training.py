"""Training through the switch on one GPU: precision, compilation, resuming, and the launcher."""

import json
import os
from unittest import mock

import pytest
import torch

import hf_structured as hs
from tests.distributed.launching import CONFIGS, free_port, run_together, write_recipe
from tests.runs import HEADS, PLAIN_SGD, relative_error, trained, weights, with_dropout

pytestmark = pytest.mark.gpu

RUN = {**PLAIN_SGD, "objective": "softmax_margin", "mle_steps": 1, "max_steps": 2, "dataloader_pin_memory": True}

# Transformers 5.17 has only the second name.
CHECKPOINTING = next(
    name
    for name in ("activation_checkpointing", "gradient_checkpointing")
    if hasattr(hs.StructuredTrainingArguments, name)
)


def on_gpu(*args, **settings):
    trainer = trained(*args, use_cpu=False, **settings)
    assert trainer.model.device.type == "cuda"
    return trainer


def error_of_update(folder, head, model, **settings):
    start, expected = weights(model), weights(trained(folder / "cpu", head, **RUN).model)
    found = weights(on_gpu(folder / "gpu", head, model, **RUN | settings).model).cpu()
    return relative_error(found - start, expected - start)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("settings", [{}, {CHECKPOINTING: True}, {"dataloader_num_workers": 2}], ids=str)
def test_float32_makes_the_cpus_update(tmp_path, head, settings):
    assert error_of_update(tmp_path, head, HEADS[head][0](), **settings) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("head", ["tagger", "decoder", "one_pass"])
def test_inductor_makes_the_cpus_update(tmp_path, head):
    torch.compiler.reset()
    assert error_of_update(tmp_path, head, HEADS[head][0](), torch_compile=True, tf32=False) < 1e-3


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("objective", ["perceptron", "hinge", "minimum_risk", "raml"])
@pytest.mark.parametrize(("flag", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision_solves_the_task_and_the_model_opens_on_cpu(tmp_path, head, objective, flag, dtype):
    model, seen = HEADS[head][0](), set()
    linear = next(module for module in model.modules() if isinstance(module, torch.nn.Linear))
    linear.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    steps = {"max_steps": 80, "mle_steps": 50, "learning_rate": 1e-2, "per_device_train_batch_size": 16}
    scoring = {"validation": 24, "eval_strategy": "steps", "eval_steps": 80, "generation_max_length": 12}
    trainer = on_gpu(tmp_path, head, model, rows=64, objective=objective, **{flag: True}, **steps, **scoring)
    scores = trainer.state.log_history[-2]
    assert scores.get("eval_exact_match", scores.get("eval_f1")) >= 0.9
    assert seen == {dtype}
    model.save_pretrained(tmp_path / "saved")
    assert weights(type(model).from_pretrained(tmp_path / "saved")).equal(weights(model).cpu())


@pytest.fixture
def restored_determinism():
    with mock.patch.dict(os.environ):
        yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("restored_determinism")
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("objective", ["hinge", "reinforce", "minimum_risk", "raml"])
def test_resuming_in_bf16_is_bit_identical(tmp_path, head, objective):
    def run(name, **more):
        settings = {"objective": objective, "mle_steps": 3, "max_steps": 5, "bf16": True, "full_determinism": True}
        return weights(on_gpu(tmp_path / name, head, with_dropout(HEADS[head][0]()), **settings, **more).model)

    unbroken = run("unbroken", save_strategy="steps", save_steps=1)
    for step in (2, 3, 4):
        assert run(str(step), resume=tmp_path / "unbroken" / f"checkpoint-{step}").equal(unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("config", ["multi_gpu.yaml", "fsdp2.yaml"])
def test_the_launchers_configs_on_one_rank(tmp_path, config):
    recipe = write_recipe(tmp_path, **PLAIN_SGD, use_cpu=False, output_dir=str(tmp_path / "out"))
    launcher = ["-m", "accelerate.commands.launch", "--config_file", CONFIGS / config, "--num_processes", "1"]
    run_together(tmp_path, [*launcher, "--main_process_port", free_port(), "-m", "hf_structured", "train", recipe])
    run_together(tmp_path, ["-m", "hf_structured", "train", recipe, "--use_cpu", "--output_dir", tmp_path / "cpu"])
    load = hs.AutoStructuredModelForTokenClassification.from_pretrained
    start, found, expected = (weights(load(tmp_path / name)) for name in ("base", "out", "cpu"))
    assert 0 < relative_error(found - start, expected - start) < 0.3
    assert "eval_f1" in json.loads((tmp_path / "out" / "all_results.json").read_text())
