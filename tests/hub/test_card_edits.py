"""What a user writes into our card outlives the next card."""

import pytest
from huggingface_hub import ModelCard

import hf_structured as hs
from tests.cli.workspace import tagging_settings
from tests.hub.common import card_scores, read_card, trainer


def test_edits_are_kept_and_the_scores_are_the_new_models(tmp_path):
    settings = tagging_settings(tmp_path)
    folder, first = settings["output_dir"], hs.train(**settings)
    edited = read_card(folder).replace("---\n", "---\nlicense: mit\n", 1).replace("## Use", "## How to use")
    (folder / "README.md").write_text(edited.replace("| seed | 42 |\n", "") + "\n## Limits\n\nOnly news.\n")
    for steps in (6, 8):
        scores = hs.train(**settings | {"max_steps": steps, "overwrite_output_dir": True})
        card = read_card(folder)
        assert card.count("## Limits\n\nOnly news.") == card.count("## How to use") == 1
        assert "## Use" not in card and "| seed |" not in card and ModelCard(card).data.license == "mit"
        assert card_scores(card)["validation"]["loss"] == pytest.approx(scores["eval_loss"])
        assert f"{scores['eval_loss']:.4f}" in card and f"{first['eval_loss']:.4f}" not in card


def test_a_card_whose_edits_cannot_be_told_is_kept_beside_the_new_one(tmp_path):
    (tmp_path / "README.md").write_text(text := "Mine.\n\nWritten by hf_structured 0.2.0.\n")
    trainer(tmp_path).create_model_card()
    assert (tmp_path / "README-earlier-1.md").read_text() == text
