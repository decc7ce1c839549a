"""Checkpoints that a release wrote open whole, and answer as they did then."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import hf_structured as hs
from tests.release import stored


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format_*")), ids=lambda folder: folder.name)
def expected(request, tmp_path, monkeypatch):
    """The stored answers, with a copy of their folder as the current one."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return json.loads(Path("answers.json").read_text())


def assert_same(found, wanted):
    if isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        close = {key: pytest.approx(value, rel=1e-3) if key == "score" else value for key, value in wanted.items()}
        assert {key: found[key] for key in wanted} == close


@pytest.mark.parametrize(("name", "task"), stored.MODELS.items())
def test_a_model_answers_as_it_did_and_again_after_another_save(expected, name, task):
    assert_same(stored.answers(task, name), expected[name])
    auto_class = {
        stored.TAGGING: hs.AutoStructuredModelForTokenClassification,
        stored.SEQ2SEQ: hs.AutoStructuredModelForSeq2SeqLM,
        stored.CLASSES: hs.AutoStructuredModelForSequenceClassification,
    }[task]
    auto_class.from_pretrained(name).save_pretrained("again")
    for file in Path(name).glob("tokenizer*"):
        shutil.copy(file, "again")
    assert_same(stored.answers(task, "again"), expected[name])


@pytest.mark.parametrize(("name", "step"), stored.STOPPED.items())
def test_a_stopped_run_ends_as_it_would_have(expected, name, step):
    assert_same(stored.resumed(f"{name}/checkpoint-{step}"), expected[name])


def test_pickled_arguments_resolve(expected):
    args = torch.load("tagger/training_args.bin", weights_only=False)
    assert isinstance(args, hs.StructuredTrainingArguments)
    assert (args.to_dict()["objective"], args.mle_steps) == ("hinge", 30)
