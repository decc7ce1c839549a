import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.hub.stand_in import serving

# With xdist's loadgroup, one worker runs the one process.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hub")]

SCENARIOS = ["models", "stock_class", "from_trainer", "to_branch", "from_command", "peft_model", "tutorial"]
SCENARIOS += ["adapter_then_merged", "merged_then_adapter", "refused_before_training"]
SCENARIOS += ["chat_adapter", "local_adapter", "canaries"]
SCENARIOS += ["edited_card", "edited_card_from_another_folder", "foreign_card"]
BESIDE = {"tokenizer.json", "tokenizer_config.json", "README.md", "training.png"}
FULL = {"config.json", "model.safetensors", "modeling_structured.py", *BESIDE}
ADAPTER = {"adapter_config.json", "adapter_model.safetensors", "structured_config.json", *BESIDE}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """The stand-in, after all the scenarios. They share a process, since the endpoint is read at import."""
    root = tmp_path_factory.mktemp("hub")
    with serving() as server:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))}
        own = {"HF_ENDPOINT": server.url, "HF_HOME": str(root / "home"), "HF_TOKEN": "dummy", "no_proxy": "127.0.0.1"}
        off = dict.fromkeys(["HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"], "1")
        command = [sys.executable, "-m", "tests.hub.scenarios", str(root), *SCENARIOS]
        subprocess.run(command, env=inherited | own | off, cwd=Path(__file__).parents[2], check=True, timeout=280)
    server.outcomes, server.root = json.loads((root / "outcomes.json").read_text()), root
    return server


def metadata(repo):
    return yaml.safe_load(repo.files()["README.md"].decode().split("---\n")[1])


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_what_is_pushed_loads_back_alike(hub, scenario):
    assert hub.outcomes[scenario] == "passed", hub.outcomes[scenario]


def test_the_trainer_pushes_the_models_files_only(hub):
    repo = hub.repos["user/trained"]
    assert {file for file in repo.files() if not file.startswith("last-checkpoint/")} == FULL
    assert "last-checkpoint/trainer_state.json" in repo.files()
    assert "last-checkpoint/training_args.bin" not in repo.files()
    assert repo.messages == ["Training in progress, step 2", "Training in progress, step 4", "End of training"]
    assert repo.private
    assert [result["dataset"]["split"] for result in metadata(repo)["model-index"][0]["results"]] == ["validation"]


@pytest.mark.parametrize(("name", "files"), [("user/command", FULL), ("user/command-lora", ADAPTER)])
def test_the_command_pushes_its_scores_and_no_local_path(hub, name, files):
    repo = hub.repos[name]
    assert set(repo.files()) == files and repo.messages[-1] == "End of training"
    assert not [file for file, data in repo.files().items() if str(hub.root).encode() in data]
    assert metadata(repo)["base_model"] == "user/base"
    splits = [result["dataset"]["split"] for result in metadata(repo)["model-index"][0]["results"]]
    assert splits == ["validation", "test"]


def test_no_commit_holds_a_token_a_local_path_or_candidates(hub):
    files = [file for repo in hub.repos.values() for tree in repo.trees.values() for file in tree.items()]
    assert "checkpoint-2/trainer_state.json" in hub.repos["user/canary"].files()
    assert "last-checkpoint/optimizer.pt" in hub.repos["user/kept"].files()
    assert not {name for name, data in files if hub.root.name.encode() + b"/" in data or b"CANARY" in data}
    assert not {name for name, _ in files if name.endswith("candidates.pt")}


def test_a_push_to_a_branch_leaves_main_alone(hub):
    repo = hub.repos["user/branched"]
    assert repo.files() == {} and set(repo.files("draft")) == FULL - {"training.png"}
