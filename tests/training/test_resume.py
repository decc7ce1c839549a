"""Resuming is exact, skips broken checkpoints and says what changed; earlier runs are never lost unasked."""

import shutil

import datasets
import pytest
import torch
from safetensors.torch import load_file, save_file

import hf_structured as hs
from tests import tiny
from tests.runs import HEADS, After, checkpoint_steps, trained, trainer_for, weights, with_dropout

pytestmark = pytest.mark.timeout(120)

EVERY_STEP = {"save_strategy": "steps", "save_steps": 1}
OWN_PHASE = {"structured_learning_rate": 3e-4, "structured_warmup_steps": 1, "reset_optimizer_at_switch": True}


def assert_resumes_exactly(folder, make_model, steps, **settings):
    unbroken = trained(folder / "unbroken", model=make_model(), learning_rate=1e-3, **EVERY_STEP, **settings)
    for step in steps:
        checkpoint = folder / "unbroken" / f"checkpoint-{step}"
        resumed = trained(folder / str(step), model=make_model(), learning_rate=1e-3, resume=checkpoint, **settings)
        assert resumed.state.global_step == unbroken.state.global_step
        assert weights(resumed.model).equal(weights(unbroken.model)), f"from step {step}"


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("tagger", {"objective": "hinge", "validation": 2, "eval_strategy": "epoch", **OWN_PHASE}),
        ("tagger", {"objective": "reinforce", "gradient_accumulation_steps": 2, "fp16": True, **OWN_PHASE}),
        ("decoder", {"objective": "raml", "objective_kwargs": {"corruption_rate": 0.3}}),
        ("classifier", {"objective": "hinge", "structured_dropout": True}),
        ("one_pass", {"objective": "hinge"}),
        ("chart", {"objective": "raml", "objective_kwargs": {"corruption_rate": 0.1}}),
    ],
)
def test_before_at_and_after_the_switch_and_at_the_end(tmp_path, head, settings):
    def make_model():
        return with_dropout(HEADS[head][0]())

    assert_resumes_exactly(tmp_path, make_model, [2, 3, 4, 5], head=head, mle_steps=3, max_steps=5, **settings)


def test_a_shuffled_stream_that_has_started_over(tmp_path):
    stream = datasets.Dataset.from_list(tiny.tagged_rows(10)).to_iterable_dataset(2).shuffle(seed=0, buffer_size=4)
    settings = {"rows": stream, "objective": "raml", "gradient_accumulation_steps": 2, "max_steps": 6}
    assert_resumes_exactly(tmp_path, lambda: with_dropout(tiny.tagger()), [1, 2, 3, 4], **settings)


def test_an_adapter(tmp_path):
    peft = pytest.importorskip("peft")

    def make_model():
        return peft.get_peft_model(tiny.tagger(), peft.LoraConfig(modules_to_save=["classifier", "crf"]))

    assert_resumes_exactly(tmp_path, make_model, [1, 3], objective="hinge")


def use_legacy_names(folder):
    def legacy(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    file = folder / "model.safetensors"
    save_file({legacy(name): value.clone() for name, value in load_file(file).items()}, file, {"format": "pt"})


def test_legacy_layer_norm_names(tmp_path):
    def run(name, **settings):
        model = hs.AutoStructuredModelForTokenClassification.from_pretrained(tmp_path / "base")
        return weights(trained(tmp_path / name, model=model, objective="hinge", **settings).model)

    tiny.tagger().save_pretrained(tmp_path / "base")
    use_legacy_names(tmp_path / "base")
    unbroken, checkpoint = run("unbroken", **EVERY_STEP), tmp_path / "unbroken" / "checkpoint-2"
    assert run("resumed", resume=checkpoint).equal(unbroken)
    use_legacy_names(checkpoint)
    assert run("resumed", resume=checkpoint).equal(unbroken)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    trainer = trained(folder, objective="hinge", mle_steps=2, **EVERY_STEP)
    trainer.save_model()
    return folder, weights(trainer.model)


@pytest.fixture
def folder(finished_run, tmp_path):
    return shutil.copytree(finished_run[0], tmp_path / "run")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("cut", [True, False])
@pytest.mark.parametrize("name", ["trainer_state.json", "model.safetensors", "optimizer.pt"])
def test_a_half_written_checkpoint_is_skipped(folder, finished_run, caplog, name, cut):
    file = folder / "checkpoint-4" / name
    if cut:
        file.write_bytes(file.read_bytes()[:-50])
    else:
        file.unlink()
    trainer = trained(folder, objective="hinge", mle_steps=2, resume=True, **EVERY_STEP)
    assert "checkpoint-4 is incomplete" in caplog.text
    assert weights(trainer.model).equal(finished_run[1])


def test_there_must_be_something_to_resume(folder, tmp_path):
    with pytest.raises(ValueError, match="no whole checkpoint to resume"):
        trained(tmp_path / "new", resume=True)
    with pytest.raises(ValueError, match="is no whole checkpoint"):
        trained(folder, resume=folder / "checkpoint-9")
    with pytest.raises(ValueError, match="another model's"):
        trained(folder, model=tiny.tagger("distilbert"), resume=folder / "checkpoint-1")


@pytest.mark.parametrize(
    ("change", "said"),
    [({"objective": "perceptron"}, r"objective was .*hinge.* is .*perceptron"), ({"mle_steps": 3}, "was 2 and is 3")],
)
def test_resuming_says_what_changed(folder, caplog, change, said):
    settings = {"objective": "hinge", "mle_steps": 2, **change}
    with pytest.raises(ValueError, match=said):
        trained(folder, resume=True, **settings)
    trained(folder, resume=folder / "checkpoint-2", **settings)
    assert f"with other settings: {next(iter(change))} was" in caplog.text


def test_branching_at_the_switch_equals_a_run_of_its_own(tmp_path):
    trained(tmp_path / "first", objective="hinge", validation=2, structured_learning_rate=1e-5)
    other = {"objective": "softmax_margin", "structured_learning_rate": 1e-3}
    branch = trained(tmp_path / "branch", resume=tmp_path / "first" / "checkpoint-2", **other)
    assert weights(branch.model).equal(weights(trained(tmp_path / "own", **other).model))


def test_a_run_with_no_switch_can_be_extended(tmp_path):
    trained(tmp_path, max_steps=2, **EVERY_STEP)
    assert trained(tmp_path, max_steps=3, resume=True).state.global_step == 3


def test_a_finished_run_is_not_overwritten_unasked(folder):
    before = contents(folder)
    with pytest.raises(ValueError, match=r"holds a finished run.*overwrite_output_dir"):
        trained(folder, **EVERY_STEP)
    writes_nothing = trained(folder)
    with pytest.raises(ValueError, match="another run's model"):
        writes_nothing.save_model()
    assert contents(folder) == before


def test_overwriting_leaves_no_old_checkpoint_and_other_files_alone(folder):
    (folder / "notes.txt").write_text("mine")
    trained(folder, max_steps=2, overwrite_output_dir=True, **EVERY_STEP).save_model()
    assert checkpoint_steps(folder) == [1, 2]
    assert (folder / "notes.txt").read_text() == "mine"


def test_training_twice_sets_the_first_checkpoints_aside(tmp_path):
    trainer = trained(tmp_path, objective="hinge", max_steps=2, logging_steps=1, **EVERY_STEP, **OWN_PHASE)
    before, rates = contents(tmp_path / "checkpoint-2"), [e.get("learning_rate") for e in trainer.state.log_history]
    trainer.train()
    assert contents(tmp_path / "earlier-run-1" / "checkpoint-2") == before
    assert [entry.get("learning_rate") for entry in trainer.state.log_history] == rates


def test_an_interrupted_save_leaves_no_checkpoint(tmp_path, monkeypatch):
    trainer = trainer_for(tmp_path, save_total_limit=1, **EVERY_STEP)
    save = trainer._save_rng_state
    monkeypatch.setattr(trainer, "_save_rng_state", lambda to: save(to) if trainer.state.global_step < 3 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    assert checkpoint_steps(tmp_path) == [2]


def nan_loss(space, gold):
    return space.likelihood(gold) * torch.nan


def nan_gradient(space, gold):
    return (space.likelihood(gold) * 0).sqrt()


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"objective": nan_loss}, "loss is not finite at step 3"),
        ({"objective": nan_gradient}, "gradient is not finite at step 3"),
        ({"callbacks": [After(3, lambda model: model.crf.transitions.fill_(torch.inf))]}, "weights are not finite"),
    ],
)
@pytest.mark.parametrize("max_grad_norm", [0.0, 1.0])
def test_nothing_non_finite_reaches_a_checkpoint(tmp_path, extras, message, max_grad_norm):
    trainer = trainer_for(tmp_path, mle_steps=2, max_grad_norm=max_grad_norm, extras=extras, **EVERY_STEP)
    with pytest.raises(FloatingPointError, match=message):
        trainer.train()
    assert checkpoint_steps(tmp_path) == [1, 2]
    assert weights(trainer.model).isfinite().all() or "callbacks" in extras
