"""No command writes over a file that it reads."""

import pytest

import hf_structured as hs
from tests import lookup
from tests.commands import mistake_of, written


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lookup.saved(lookup.tagger(), tmp_path / "model"), lookup.saved(lookup.tagger(), tmp_path / "other")
    written(tmp_path / "words.txt", "ann a\n"), written(tmp_path / "tags.txt", "B-PER O\n")
    written(tmp_path / "names.json", '["O", "B-PER"]'), written(tmp_path / "recipe.yaml", "max_steps: 1\n")
    written(tmp_path / "numbered.jsonl", '{"tokens": ["ann", "a"], "tags": [1, 0]}\n{"tokens": ["a"], "tags": [0]}\n')
    (tmp_path / "tags.html").symlink_to("tags.txt")
    (tmp_path / "weights.html").hardlink_to(tmp_path / "model" / "model.safetensors")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "audit model words.txt --target_file tags.txt --output tags.txt",
        "audit model words.txt --target_file ta*.txt --output tags.txt",
        "audit model numbered.jsonl --tag_names names.json --output names.json",
        "audit model numbered.jsonl --tag_names names.json --folds 2 --recipe recipe.yaml --output recipe.yaml",
        "audit model words.txt --target_file tags.txt --output model/model.safetensors",
        "evaluate model words.txt --target_file tags.txt --report tags.html",
        "evaluate model words.txt --target_file tags.txt --report weights.html",
        "predict model words.txt --tokenizer other --output other/tokenizer.json",
        "predict model words.txt --format jsonl --output model/modeling_structured.py",
    ],
)
def test_an_input_is_refused_as_the_output(files, command, capsys):
    before = (output := files / command.split()[-1]).read_bytes()
    assert "would overwrite the input" in mistake_of(capsys, *command.split())
    assert output.read_bytes() == before


def test_predictions_in_the_models_folder_are_written_again(files):
    for _ in range(2):
        hs.predict("model", "words.txt", "model/predictions.json")
    assert "B-PER" in (files / "model" / "predictions.json").read_text()
