"""Every option of a reader is a key of `train`."""

import inspect

import pytest

import hf_structured as hs
from hf_structured.tasks import TASKS
from hf_structured.workflows.recipes.recipe import Recipe


@pytest.mark.parametrize("task", TASKS)
def test_each_option_reaches_the_reader(task):
    names = inspect.signature(TASKS[task].read_file).parameters.keys() - {"path", "target_path"}
    keys = {"file_scheme" if name == "scheme" else name: None for name in names}
    assert Recipe.from_settings({"task": task, **keys}).reader_options.keys() >= names > {"format", "encoding"}


def test_the_keys_work_as_typed(save):
    files = [save(name, '{"text": "a b-c", "spans": [[0, 5, "X"], [0, 1, "Y"]]}') for name in ("1.dat", "2.dat")]
    settings = {"train_file": f"[{files[0]}, {files[1]}]", "format": "jsonl", "overlaps": "longest"}
    report = hs.inspect(task="ner", word_splitting="spaces", **settings)["splits"]["train"]
    assert (report["format"], report["words"], report["labels"]) == ("jsonl", 4, {"X": 2})
    file = save("a.txt", "a 1\nb 0\n")
    assert hs.inspect(task="ner", train_file=file, tag_names="{O: 0, B-X: 1}")["splits"]["train"]["labels"] == {"X": 1}
