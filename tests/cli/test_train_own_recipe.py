"""`train` saves its settings in `output_dir`, and loses no recipe that the user keeps there."""

import pytest
import yaml

import hf_structured as hs
from tests.cli.workspace import tagging_settings
from tests.commands import output_of


@pytest.fixture
def recipe(tmp_path):
    hs.train(**tagging_settings(tmp_path))
    return tmp_path / "out" / "training_recipe.yaml"


def test_an_edited_recipe_is_left_as_it_is_by_its_own_run(recipe, capsys):
    recipe.write_text(edited := recipe.read_text().replace("max_steps: 4", "max_steps: 3  # enough"))
    output_of(capsys, "train", recipe, "--overwrite_output_dir")
    assert "# enough" in edited and recipe.read_text() == edited


def test_with_other_settings_it_is_kept_beside_the_saved_one(recipe):
    recipe.write_text(edited := recipe.read_text().replace("max_steps: 4", "max_steps: 3"))
    for steps in (2, 1):  # the second run finds an unedited recipe, and replaces it
        hs.train(recipe, overwrite_output_dir=True, max_steps=steps)
        assert yaml.safe_load(recipe.read_text())["max_steps"] == steps
        assert [path.read_text() for path in recipe.parent.glob("training_recipe-*")] == [edited]
