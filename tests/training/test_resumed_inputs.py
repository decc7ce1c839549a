"""A run resumes only with the data and the base model that it began with, and with the settings that it saved."""

import json
import random
import shutil

import pytest
import torch
import transformers
from transformers import DefaultFlowCallback, TrainerCallback

import hf_structured as hs
from tests import tiny
from tests.cli.workspace import tagging_settings
from tests.runs import trained, trainer_for, weights

Tagger = hs.AutoStructuredModelForTokenClassification
SAVING = {"save_strategy": "steps", "save_steps": 2}


class Interrupt(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 3:
            raise KeyboardInterrupt


def stop(settings, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("transformers.trainer.DEFAULT_CALLBACKS", [DefaultFlowCallback, Interrupt])
        hs.train(**settings)


def swap_types(file):
    file.write_text(file.read_text().replace("PER", "@").replace("LOC", "PER").replace("@", "LOC"))


def retrain(folder):
    model = transformers.AutoModel.from_pretrained(folder)
    torch.nn.init.normal_(model.get_input_embeddings().weight)
    model.save_pretrained(folder)


def test_the_command_names_what_changed(tmp_path, monkeypatch):
    stop(settings := tagging_settings(tmp_path) | SAVING, monkeypatch)
    for key, name in (("train_file", "training rows"), ("validation_file", "validation rows")):
        swap_types(settings[key])
        with pytest.raises(ValueError, match=rf"cannot resume.* a change in the {name}\. "):
            hs.train(**settings)
        swap_types(settings[key])
    copy = shutil.copytree(settings["model_name_or_path"], tmp_path / "copy")
    retrain(settings["model_name_or_path"])
    with pytest.raises(ValueError, match=r"a change in the base model\. "):
        hs.train(**settings)
    assert "eval_f1" in hs.train(**settings | {"model_name_or_path": copy})


@pytest.mark.parametrize("named", [False, True])
def test_so_does_the_trainer(tmp_path, named):
    rows = tiny.tagged_rows(10)
    trained(tmp_path, rows=rows, **SAVING)
    with pytest.raises(ValueError, match="a change in the training rows"):
        trained(tmp_path, rows=rows[::-1], resume=tmp_path / "checkpoint-2" if named else True, **SAVING)


def test_a_model_from_the_runs_own_checkpoint_and_rows_drawn_at_random_are_no_change(tmp_path):
    class Augmented(torch.utils.data.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return tiny.tagged_rows(1, seed=random.SystemRandom().getrandbits(30))[0]

    tiny.tagger().save_pretrained(tmp_path / "base")
    trained(folder := tmp_path / "run", model=Tagger.from_pretrained(tmp_path / "base"), rows=Augmented(), **SAVING)
    model = Tagger.from_pretrained(folder / "checkpoint-2")
    assert trained(folder, model=model, rows=Augmented(), resume=folder / "checkpoint-2").state.global_step == 4


def test_a_comparison_does_not_mix_two_base_models(tmp_path):
    settings = tagging_settings(tmp_path)
    hs.compare(**settings, compare={"branches": "mle", "seeds": "1"})
    retrain(settings["model_name_or_path"])
    with pytest.raises(ValueError, match="a change in the base model"):
        hs.compare(**settings, compare={"branches": "hinge", "seeds": "1"})


def test_the_command_takes_what_it_leaves_unset_from_the_checkpoint(tmp_path, monkeypatch):
    common = tagging_settings(tmp_path)
    own = {"objective": "hinge", "objective_kwargs": {"cost": {"scale": 3.0}}, "mle_weight": 0.2, "mle_steps": 1}
    own |= {"optim": "sgd", "learning_rate": 0.1, "weight_decay": 0.3, "per_device_train_batch_size": 3, **SAVING}
    hs.train(**common | own | {"output_dir": tmp_path / "unbroken"})
    stop(common | own, monkeypatch)
    hs.train(**common)
    assert weights(Tagger.from_pretrained(tmp_path / "out")).equal(
        weights(Tagger.from_pretrained(tmp_path / "unbroken"))
    )


def test_other_presets_do_not_change_a_resumed_run(tmp_path, monkeypatch):
    unbroken = trained(tmp_path / "unbroken", objective="auto", **SAVING)
    later = {"objective": "perceptron", "mle_steps": 0.75, "adversarial_step": 0.5, "average_weights": 0.5}
    monkeypatch.setitem(unbroken.head.presets, "auto", later | {"objective_kwargs": {}})
    resumed = trained(tmp_path / "resumed", objective="auto", resume=tmp_path / "unbroken" / "checkpoint-2")
    assert weights(resumed.model).equal(weights(unbroken.model))


def test_a_record_that_lacks_an_objectives_later_fields_resumes(tmp_path):
    settings = {"extras": {"objective": hs.Hinge(search=hs.Beam())}, **SAVING}
    trained(tmp_path, **settings)
    plan = json.loads((file := tmp_path / "checkpoint-4" / "training_plan.json").read_text())
    del plan["objective"]["positive"], plan["objective"]["search"]["refresh_every"]
    file.write_text(json.dumps(plan))
    assert trained(tmp_path, resume=True, **settings).state.global_step == 4
    with pytest.raises(ValueError, match="other settings"):
        trained(tmp_path, resume=True, **settings | {"extras": {"objective": hs.Hinge(search=hs.Beam(2))}})


def test_a_checkpoint_cannot_name_code_to_import(tmp_path, monkeypatch):
    stop(settings := tagging_settings(tmp_path) | SAVING | {"objective": "hinge"}, monkeypatch)
    plan = json.loads((file := tmp_path / "out" / "checkpoint-2" / "training_plan.json").read_text())
    plan["objective"]["cost"], plan["arguments"]["objective"] = {"name": "absent:Cost"}, "absent:Objective"
    file.write_text(json.dumps(plan))
    with pytest.raises(ValueError, match="a run with other settings"):
        hs.train(**settings)


def test_a_moved_run_finds_its_best_checkpoint(tmp_path):
    settings = {"validation": 4, "eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True, **SAVING}
    settings |= {"metric_for_best_model": "loss", "greater_is_better": True, "learning_rate": 1e-3}  # the first wins
    unbroken = trained(tmp_path / "run", **settings)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    shutil.rmtree(moved / "checkpoint-4")
    resumed = trainer_for(moved, **settings)
    assert resumed.train(True).metrics["best_step"] == 2
    assert weights(resumed.model).equal(weights(unbroken.model))
