"""What `train` prints, `validation_split`, and its answers to the flags of the example scripts."""

import json
import random
import re
import shlex

import pytest

from hf_structured.formats.corpus import Corpus
from hf_structured.formats.splits import hold_out
from tests.cli.workspace import flags, tagging_settings
from tests.commands import mistake_of, output_of
from tests.hub.common import warnings_logged


def test_a_summary_a_row_for_each_evaluation_the_types_and_a_command_that_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = tagging_settings(tmp_path) | {"output_dir": "my run", "disable_tqdm": None, "max_steps": 6}
    with warnings_logged() as warnings:
        printed = output_of(capsys, "train", *flags(**settings, objective="hinge", eval_strategy="steps", eval_steps=2))
    summary, rows, types, scores, ending = (block.splitlines() for block in printed.split("\n\n"))
    assert not warnings
    assert re.fullmatch(r"train +32 rows, \d+ words.*; (LOC|PER) \d+, (LOC|PER) \d+", summary[0])
    assert "new layers: classifier" in summary[2] and summary[-1].endswith("mle, then hinge after step 3")
    assert [row.split()[0] for row in rows] == ["step", "2", "3", "--", "4", "6"]
    assert rows[3] == "-- switch from mle to hinge --"
    history = json.loads((tmp_path / "my run" / "trainer_state.json").read_text())["log_history"]
    at_switch = next(entry for entry in history if "eval_f1" in entry and entry["step"] == 3)
    assert rows[2].split()[3:] == [f"{at_switch[f'eval_{name}']:.4f}" for name in ("loss", "f1", "accuracy")]
    assert [row.split()[0] for row in types] == ["validation", "LOC", "PER"]
    assert ending[0] == "The model is in my run. Next:"
    evaluated = output_of(capsys, *shlex.split(ending[1])[1:])
    assert all(row in evaluated for row in (next(row for row in scores if "f1" in row).split()[1], types[1].split()[3]))


def test_without_validation_data_or_a_terminal_the_loss_and_the_time_left_are_shown(tmp_path, capsys, monkeypatch):
    from hf_structured.cli.main import main

    monkeypatch.setattr("hf_structured.training.callbacks.progress.SILENT_SECONDS", 0)
    settings = tagging_settings(tmp_path) | {"validation_file": None, "disable_tqdm": None, "objective": "hinge"}
    capsys.readouterr()
    assert main(["train", *flags(**settings)]) == 0
    printed = capsys.readouterr()
    assert [row.split()[0] for row in printed.out.split("\n\n")[1].splitlines()] == ["step", "2", "--", "4"]
    assert [line.split(",")[0] for line in printed.err.splitlines()] == [f"Step {n} of 4" for n in range(1, 5)]


def test_validation_split_stands_in_for_a_file(tmp_path, capsys):
    settings = tagging_settings(tmp_path) | {"validation_split": 0.25}
    assert "takes the place of validation data" in mistake_of(capsys, "train", *flags(**settings))
    printed = output_of(capsys, "train", *flags(**settings | {"validation_file": None}))
    train, validation = map(int, re.findall(r"(\d+) rows, \d+ words", printed))
    assert train + validation == 32 and 8 <= validation <= 10 and "eval_f1" in printed


@pytest.mark.parametrize("seed", range(20))
def test_no_document_and_no_repeated_row_is_on_both_sides(seed):
    rng, key = random.Random(seed), "document" if seed % 2 else "text"
    rows = [{"text": f"t{rng.randrange(60)}"} | ({"document": f"d{n // 4}"} if seed % 2 else {}) for n in range(80)]
    corpus = Corpus(rows, list(range(80)))
    train, held = hold_out(corpus, size := rng.choice([0.2, 16]))
    assert sorted(train.lines + held.lines) == corpus.lines and 16 <= len(held.rows) < 24
    assert not {row[key] for row in train.rows} & {row[key] for row in held.rows}
    assert hold_out(corpus, size) == (train, held)


def test_one_long_document_is_split_by_rows():
    corpus = Corpus([{"text": str(n), "document": "a"} for n in range(20)], list(range(20)))
    assert len(hold_out(corpus, 0.1)[1].rows) == 2
    for size in (1, -0.1, 20, 2.5):
        with pytest.raises(ValueError, match="validation_split must be"):
            hold_out(corpus, size)


def test_the_flags_of_run_ner_are_answered_together_and_briefly(tmp_path, capsys):
    theirs = {"max_seq_length": 128, "text_column_name": "w", "label_column_name": "t", "label_all_tokens": True}
    theirs |= {"model_revision": "main", "do_train": True, "do_eval": True, "do_predict": True, "xyzzy": 1}
    said = mistake_of(capsys, "train", *flags(**tagging_settings(tmp_path), **theirs))
    for ours in ("'window'", "'token_column'", "'tag_column'", "Leave out label_all_tokens", "model_kwargs.revision"):
        assert ours in said
    assert len(said) < 500 and "do_train" not in said


@pytest.mark.parametrize("step", [2, 4])
def test_a_resumed_run_shows_the_same_table_and_no_false_alarm(tmp_path, capsys, step):
    settings = tagging_settings(tmp_path) | {"objective": "hinge", "max_steps": 5, "mle_steps": 2, "save_steps": 2}
    settings |= {"eval_strategy": "steps", "eval_steps": 1}
    whole = output_of(capsys, "train", *flags(**settings))
    settings |= {"output_dir": tmp_path / "again", "resume_from_checkpoint": tmp_path / "out" / f"checkpoint-{step}"}
    with warnings_logged() as warnings:
        resumed = output_of(capsys, "train", *flags(**settings))
    assert resumed.split("\n\n")[1] == whole.split("\n\n")[1] and not warnings
