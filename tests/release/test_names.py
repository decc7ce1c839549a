"""Every name, argument, flag and recipe key of a release still works. In `names_*.json`, `x=` is optional."""

import dataclasses
import inspect
import json
import re
from operator import attrgetter
from pathlib import Path

import pytest

import hf_structured as hs
from hf_structured.cli.main import main
from tests import tiny

RELEASES = [json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("names_*.json"))]


def released(part):
    return sorted({item for release in RELEASES for item in release[part].items()})


def released_words(part):
    return sorted({word for release in RELEASES for word in release[part].split()})


def complaint(capsys, *words):
    try:
        main(list(words))
    except SystemExit:
        return capsys.readouterr().err
    return capsys.readouterr().err


def usage(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    return capsys.readouterr().out


@pytest.mark.parametrize(("name", "arguments"), released("calls"))
def test_a_released_call_still_binds(name, arguments):
    now = inspect.signature(attrgetter(name)(hs))
    now = now.replace(parameters=[p for p in now.parameters.values() if p.name != "self"])
    by_position, _, others = arguments.rpartition("/")
    now = now.replace(parameters=list(now.parameters.values())[len(by_position.split()) :])
    inspect.signature(attrgetter(name)(hs)).bind_partial(*by_position.split())
    words = others.split()
    named = [word for word in words if not word.startswith("*")]
    now.bind(**{word: 0 for word in named if not word.endswith("=")})  # nothing else has become required
    assert {word.rstrip("=") for word in named} <= set(now.parameters)

    ordered = words[: next((i for i, word in enumerate(words) if word.startswith("*")), None)]
    positional = [p.name for p in now.parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert positional[: len(ordered)] == [word.rstrip("=") for word in ordered]
    if any(word.startswith("**") for word in words):
        assert any(p.kind == p.VAR_KEYWORD for p in now.parameters.values())


def test_training_arguments():
    assert set(released_words("training_arguments")) <= {
        field.name for field in dataclasses.fields(hs.StructuredTrainingArguments)
    }


def test_reader_options(tmp_path):
    (tmp_path / "tags.csv").write_text("s,w,t\n1,a,0\n1,b,1\n2,c,?\n")
    columns = {"token_column": "w", "sentence_column": "s", "tag_names": ["O", "B-X"], "target_path": None}
    rows = hs.load_tagged(tmp_path / "tags.csv", "t", **columns, scheme="IOB2", partial_labels=True, encoding="ascii")
    assert list(rows["tags"]) == [["O", "B-X"], ["?"]]
    (tmp_path / "pairs.csv").write_text("x,y\nb,a\n")
    rows = hs.load_pairs(tmp_path / "pairs.csv", None, source_column="y", target_column="x", encoding="ascii")
    assert (rows[0]["source"], rows[0]["references"]) == ("a", ["b"])


@pytest.mark.parametrize(("command", "flags"), released("flags"))
def test_flags(command, flags, capsys):
    def is_known(flag):
        if command == "inspect":
            return "Unknown key" not in complaint(capsys, command, "--task", "seq2seq", flag)
        if command == "audit":  # it hands on what it does not know, as settings of train
            return flag.replace("-", "_")[2:] in re.findall(r"--(\w+)", usage(capsys, command))
        required = ["model", "missing.txt", *(["--output", "out"] if command == "calibrate" else [])]
        return flag not in complaint(capsys, command, *required, flag).partition("unrecognized")[2]

    assert [flag for flag in [*flags.split(), "--never_released"] if not is_known(flag)] == ["--never_released"]


@pytest.mark.parametrize(("task", "keys"), released("keys"))
@pytest.mark.parametrize("command", ["train", "inspect", "compare"])
def test_recipe_keys(command, task, keys, capsys):
    keys = [*keys.split(), *(f"card.{key}" for key in released_words("card_keys")), "never_released"]
    if command == "compare":
        keys[:0] = [f"compare.{key}" for key in released_words("compare_keys")]
    said = {key: complaint(capsys, command, "--task", task, f"--{key}", "null") for key in keys}
    assert [key for key in keys if "Unknown" in said[key] and "key" in said[key]] == ["never_released"]


@pytest.mark.parametrize(("kind", "names"), released("named"))
def test_objectives_and_their_parts_by_name(kind, names, tmp_path):
    def is_known(name):
        objective = {"objective": name, "roll_in": "teacher_forcing"}.get(kind, "hinge")
        settings = None if kind == "objective" else {kind: name}
        try:
            hs.StructuredTrainer(
                tiny.tagger(), tiny.arguments(tmp_path, objective=objective, objective_kwargs=settings)
            )
        except ValueError as error:
            return "Unknown" not in str(error)
        return True

    assert [name for name in [*names.split(), "never_released"] if not is_known(name)] == ["never_released"]
