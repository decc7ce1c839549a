"""Files that a release wrote open whole, and answer as they did then."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import hf_structured as hs
from tests.release import stored

FOLDERS = sorted(Path(__file__).parent.glob("format_*"))
ANSWERS = {folder: json.loads((folder / "answers.json").read_text()) for folder in FOLDERS}


def each_stored(names):
    """Each of these that a release has stored, as `name` and its `wanted` answers."""
    cases = [
        pytest.param(name, (folder, name), id=f"{folder.name}-{name}")
        for folder, answers in ANSWERS.items()
        for name in names
        if name in answers
    ]
    return pytest.mark.parametrize(("name", "wanted"), cases, indirect=["wanted"])


@pytest.fixture
def wanted(request, tmp_path, monkeypatch):
    """The stored answers, with a copy of their folder as the current one."""
    folder, name = request.param
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    return ANSWERS[folder][name]


def assert_same(found, wanted):
    if isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, dict):
        for key in wanted:
            assert_same(found[key], wanted[key])
    else:
        assert found == (pytest.approx(wanted, rel=1e-3) if isinstance(wanted, float) else wanted)


def test_every_stored_answer_is_asked_for():
    asked = {*stored.MODELS, *stored.EXPORTS, *stored.STOPPED_TRAINERS, *stored.STOPPED_COMMANDS, "spacy_pipeline"}
    assert {name for answers in ANSWERS.values() for name in answers} == asked


@each_stored(stored.MODELS)
def test_a_model_answers_as_it_did_and_again_after_another_save(name, wanted):
    task = stored.MODELS[name]
    assert_same(stored.answers(task, name), wanted)
    auto_class = {
        stored.TAGGING: hs.AutoStructuredModelForTokenClassification,
        stored.SPANS: hs.AutoStructuredModelForSpanClassification,
        stored.SEQ2SEQ: hs.AutoStructuredModelForSeq2SeqLM,
        stored.CAUSAL: hs.AutoStructuredModelForCausalLM,
        stored.CLASSES: hs.AutoStructuredModelForSequenceClassification,
    }[task]
    auto_class.from_pretrained(name).save_pretrained(f"{name}_again")
    for file in Path(name).glob("tokenizer*"):
        shutil.copy(file, f"{name}_again")
    assert_same(stored.answers(task, f"{name}_again"), wanted)


@each_stored(stored.EXPORTS)
def test_an_export_answers_as_it_did(name, wanted):
    assert_same(stored.answers(stored.EXPORTS[name], name), wanted)


@each_stored(["spacy_pipeline"])
def test_a_spacy_pipeline_answers_as_it_did(name, wanted):
    shutil.rmtree("tagger")  # the pipeline holds its own copy
    assert_same(stored.spacy_answers(name), wanted)


@each_stored(stored.STOPPED_TRAINERS)
def test_a_stopped_trainer_ends_as_it_would_have(name, wanted):
    assert_same(stored.resumed_trainer(name), wanted)


@each_stored(stored.STOPPED_COMMANDS)
def test_a_stopped_command_ends_as_it_would_have(name, wanted):
    assert_same(stored.resumed_command(name), wanted)


@pytest.mark.parametrize(("folder", "mle_steps"), [("format_1", 30), ("format_2", 50)])
def test_pickled_arguments_resolve(folder, mle_steps):
    args = torch.load(Path(__file__).parent / folder / "tagger/training_args.bin", weights_only=False)
    assert isinstance(args, hs.StructuredTrainingArguments)
    assert (args.to_dict()["objective"], args.mle_steps) == ("hinge", mle_steps)
