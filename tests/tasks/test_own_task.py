import pytest

import hf_structured as hs
from hf_structured.tasks import TASKS, register
from tests.cli.workspace import QUICK, base_model, write_json_lines
from tests.commands import output_of
from tests.tasks.toy_task import Rating


@pytest.fixture
def settings(tmp_path):
    register(Rating())
    rows = [{"text": f"{word} {more}", "rating": 2 * i} for i, word in enumerate("abc") for more in ("d", "ann lee")]
    file = write_json_lines(tmp_path / "ratings.jsonl", rows)
    yield QUICK | {
        **{"task": "rating", "model_name_or_path": base_model(tmp_path / "bert", "bert"), "learning_rate": 1e-2},
        **{"train_file": file, "validation_file": file, "rating_key": "rating", "output_dir": tmp_path / "out"},
    }
    del TASKS["rating"]


def test_it_trains_evaluates_and_predicts(settings, capsys):
    file, folder = settings["train_file"], settings["output_dir"]
    assert hs.inspect(**settings)["splits"]["train"]["rows"] == 6
    assert hs.train(**settings | {"max_steps": 40, "objective": hs.Hinge()})["eval_closeness"] == 1
    assert hs.evaluate(folder, file) == {"closeness": 1, "rows": 6}
    assert [record["prediction"] for record in hs.predict(folder, file)] == [0, 0, 2, 2, 4, 4]
    header = output_of(capsys, "predict", folder, file, "--format", "tsv").splitlines()[0]
    assert header.split() == ["line", "rating", "text", "prediction"]
    assert "A rater" in (folder / "README.md").read_text()


def test_its_objectives_are_compared(settings):
    figures = hs.compare(**settings, compare={"branches": ["hinge"], "seeds": [1]})
    assert figures["metric"] == "closeness"
    assert all(0 < branch["scores"][0] <= 100 for branch in figures["branches"].values())
