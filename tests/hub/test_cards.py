import json

import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import hf_structured as hs
from hf_structured.hub.plots import training_figure
from tests import tiny
from tests.hub.common import card_scores, read_card, run_command, run_examples, save_backbone, trainer

AWKWARD = "no: *a* _b_ x_y [c](d) <b>e</b> | `f` ``` &amp; #1 \\ ~~g~~ \"h\" 'i' {{ j }} é\n---\n# k"


def shown(text):
    """The text of each paragraph, heading and cell, where that is all plain text."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(ModelCard(text).text)
    inline = [token.children for token in tokens if token.type == "inline"]
    return ["".join(part.content for part in parts) for parts in inline if all(p.type == "text" for p in parts)]


def test_the_command_leaves_a_card_a_plot_and_no_local_path(tmp_path, monkeypatch):
    flags = ["--card.data_credit", "[Synthetic], CC0", "--card.language", "no", "--objective_kwargs.cost", "zero_one"]
    assert run_command(tmp_path, save_backbone(tmp_path / "my-base"), *flags) == 0
    text, results = read_card(tmp_path / "out"), json.loads((tmp_path / "out/all_results.json").read_text())
    for split, prefix in (("validation", "eval"), ("test", "test")):
        expected = {name: results[f"{prefix}_{name}"] for name in ("loss", "f1", "precision", "recall", "accuracy")}
        assert card_scores(text)[split] == expected
    assert str(tmp_path) not in text
    assert ModelCard(text).data.language == ["no"] and ModelCard(text).data.base_model is None
    assert "Data: train.jsonl, validation.jsonl, test.jsonl" in shown(text)
    assert "Credit for the data: [Synthetic], CC0" in shown(text)
    for part in ("my-base (a local folder)", "| objective | hinge", "| cost | zero_one", "| switch step | 2 of 4 |"):
        assert part in text
    assert "(training.png)" in text and (tmp_path / "out/training.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.chdir(tmp_path / "out")
    assert run_examples(text)["model"].options["training"]["mle_steps"] == 2


def test_a_misspelt_card_key_is_refused_before_training(tmp_path, capsys):
    assert run_command(tmp_path, tmp_path / "absent", "--card.licence", "mit") == 1
    assert "license" in capsys.readouterr().err


@pytest.mark.parametrize("head", tiny.HEADS)
def test_the_examples_run(head, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build, rows = tiny.HEADS[head]
    run = trainer("runs/it's here", build(), rows, max_steps=2, generation_max_length=4)
    run.train()
    run.save_model()
    run.create_model_card()
    names = run_examples(read_card("runs/it's here"))
    assert names["pipe"].model.options == run.head.options
    assert ("model" in names) == bool(run.head.own_modules)


def test_the_card_scores_the_best_model_not_the_last(tmp_path):
    # Taking the highest loss for the best makes the first checkpoint win.
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    every_step = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    run = trainer(tmp_path / "out", objective="softmax_margin", **best, **every_step)
    run.train()
    losses = [entry["eval_loss"] for entry in run.state.log_history if "eval_loss" in entry]
    run.save_model()
    run.create_model_card()
    saved = hs.AutoStructuredModelForTokenClassification.from_pretrained(tmp_path / "out")
    measured = trainer(tmp_path / "check", saved).evaluate()["eval_loss"]
    assert card_scores(read_card(tmp_path / "out"))["validation"]["loss"] == pytest.approx(measured)
    assert measured > 1.05 * losses[-1]
    assert "those of step 1, before the switch" in read_card(tmp_path / "out")


def test_scores_of_other_weights_or_other_data_are_not_passed_off(tmp_path):
    run = trainer(tmp_path)
    run.evaluate(tiny.tagged_rows(4, seed=2), metric_key_prefix="test")
    with torch.no_grad():
        run.model.crf.transitions.normal_()
    validation, other = run.evaluate(), run.evaluate(tiny.tagged_rows(4, seed=3))
    run.create_model_card()
    losses = {split: scores["loss"] for split, scores in card_scores(read_card(tmp_path)).items()}
    assert losses == {"validation": validation["eval_loss"], "other": other["eval_loss"]}


def test_a_run_without_a_switch_logs_or_validation_data_says_so(tmp_path):
    run = trainer(tmp_path, objective="mle", logging_steps=500)
    run.eval_dataset = None
    run.train()
    run.create_model_card()
    text = read_card(tmp_path)
    assert "model-index" not in text and "not evaluated" in text and "| switch step | none |" in text
    assert (tmp_path / "training.png").exists()


def test_users_text_stays_text(tmp_path, monkeypatch):
    run = trainer(tmp_path, tiny.classifier(labels=[*tiny.CLASSES, AWKWARD]), tiny.labelled_rows)
    run.create_model_card(**dict.fromkeys(["model_name", "dataset", "data_credit", "example", "tags"], AWKWARD))
    run.create_model_card(license="1.0")  # a later card keeps the earlier details
    text, line = read_card(tmp_path), " ".join(AWKWARD.split())
    data = ModelCard(text).data
    assert (data.model_name, data.eval_results[0].dataset_name, data.tags[-1], data.license) == (*[AWKWARD] * 3, "1.0")
    assert {line, f"Data: {line}", f"Credit for the data: {line}", f"none, person, place, {line}"} <= set(shown(text))
    asked = []
    monkeypatch.setattr(hs, "pipeline", lambda task, model: asked.append)
    run_examples(text)
    assert asked == [AWKWARD]


def test_the_plot_marks_the_switch_and_the_saved_model():
    history = [{"step": step, "loss": 1 / step, "phase": int(step > 2)} for step in (1, 2, 3, 4)]
    history += [{"step": 2, "eval_f1": 0.9}, {"step": 4, "eval_f1": 0.5}, {"step": 4, "train_runtime": 1}]
    history += [{"step": 4, "eval_f1": 0.9}]  # the best model, scored again after training
    figure = training_figure(history, ("mle", "hinge"), 2, "f1", (2, 0.9))
    top, bottom = ([(line.get_label(), list(line.get_xdata())) for line in axes.lines] for axes in figure.axes)
    assert top == [("mle", [1, 2]), ("hinge", [3, 4]), ("switch", [2, 2])]
    assert [steps for _, steps in bottom] == [[2, 4], [2], [2, 2]]
