"""Autocast, activation checkpointing and compilation give the plain run's update, through the switch."""

import pytest
import torch

from tests.runs import HEADS, PLAIN_SGD, relative_error, trained, weights, with_dropout

pytestmark = pytest.mark.timeout(180)

RUN = {**PLAIN_SGD, "objective": "softmax_margin", "mle_steps": 1, "max_steps": 2}


def update(folder, head, model, **settings):
    start = weights(model)
    return weights(trained(folder, head, model, **RUN | settings).model) - start


def first_linear(model):
    return next(module for module in model.modules() if isinstance(module, torch.nn.Linear))


@pytest.mark.parametrize("head", HEADS)
def test_autocast_runs_in_the_dtype_and_follows_float32(tmp_path, head):
    expected = update(tmp_path, head, HEADS[head][0]())
    for flag, dtype in (("bf16", torch.bfloat16), ("fp16", torch.float16)):
        model, seen = HEADS[head][0](), set()
        first_linear(model).register_forward_hook(lambda _, __, output, seen=seen: seen.add(output.dtype))
        with pytest.MonkeyPatch.context() as patch:  # a scale low enough that no update is skipped
            patch.setattr(torch.amp.GradScaler.__init__, "__defaults__", ("cuda", 256.0, 2.0, 0.5, 2000, True))
            found = update(tmp_path, head, model, **{flag: True})
        assert seen == {dtype}
        assert all(weight.dtype == torch.float32 for weight in model.parameters())
        assert relative_error(found, expected) < 0.2


def test_a_search_under_autocast_leaves_every_weight_its_gradient(tmp_path):
    """Autocast caches its casts, and those made without gradients must not serve the rescoring."""
    model = HEADS["decoder"][0]()
    before = [weight.clone() for weight in model.parameters()]
    trained(tmp_path, "decoder", model, **RUN | {"bf16": True, "mle_steps": 0, "mle_weight": 0})
    assert not any(old.equal(new) for old, new in zip(before, model.parameters(), strict=True))


def test_an_fp16_overflow_skips_the_update_and_does_not_delay_the_second_schedule(tmp_path):
    model, overflows = HEADS["tagger"][0](), iter([True])
    first_linear(model).weight.register_hook(lambda gradient: gradient * torch.inf if next(overflows, 0) else gradient)
    settings = {"fp16": True, "mle_steps": 2, "max_steps": 3, "structured_learning_rate": 1e-3, "logging_steps": 1}
    trainer = trained(tmp_path, model=model, objective="hinge", **settings)
    assert weights(model).isfinite().all()
    assert trainer.state.log_history[2]["learning_rate"] == pytest.approx(1e-3)


@pytest.mark.parametrize("head", HEADS)
def test_activation_checkpointing_applies_in_both_phases_and_changes_nothing(tmp_path, head):
    expected = update(tmp_path, head, with_dropout(HEADS[head][0]()))
    model, calls = with_dropout(HEADS[head][0]()), []
    first_linear(model).register_forward_pre_hook(lambda module, _: calls.append(module.training))
    assert relative_error(update(tmp_path, head, model, activation_checkpointing=True), expected) < 1e-4
    # Once forward and once backward, in each of two steps. The gold and its rival share a pass.
    assert sum(calls) == 4


@pytest.mark.slow
@pytest.mark.parametrize("head", ["tagger", "decoder", "one_pass"])
def test_the_backbone_is_compiled(tmp_path, head):
    graphs = []

    def counting(graph, _):
        graphs.append(graph)
        return graph.forward

    expected, model = update(tmp_path, head, HEADS[head][0]()), HEADS[head][0]()
    torch.compiler.reset()
    torch.compiler.list_backends()  # fills the registry
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(torch._dynamo.backends.registry._COMPILER_FNS, "eager", counting)
        found = update(tmp_path, head, model, torch_compile_backend="eager", save_strategy="steps")
    assert relative_error(found, expected) < 1e-4
    assert any("linear" in graph.code for graph in graphs)
    assert weights(type(model).from_pretrained(tmp_path / "checkpoint-2")).equal(weights(model))
