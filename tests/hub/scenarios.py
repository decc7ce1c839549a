"""Pushes and reloads. `test_pushing.py` runs this in a process whose Hub is the stand-in, and reads the outcomes."""

import contextlib
import io
import json
import sys
import traceback
from pathlib import Path

import huggingface_hub
import peft
import pytest
import transformers

import hf_structured as hs
from tests import tiny
from tests.commands import follow
from tests.hub.common import auto_class, behaviour, run_command, run_examples, save_backbone, scrambled, trainer

Tagger = hs.AutoStructuredModelForTokenClassification
ROWS = tiny.tagged_rows(6)
KEEPS_LISTS = {"objective_kwargs": {"search": {"refresh_every": 9}}, "save_strategy": "steps", "save_steps": 4}
KEEPS_LISTS |= {"push_to_hub": True, "hub_always_push": True, "hub_strategy": "checkpoint", "generation_max_length": 4}


def hub_card(repo):
    return Path(huggingface_hub.hf_hub_download(repo, "README.md")).read_text(encoding="utf-8")


def models(folder):
    for head, (build, rows) in tiny.HEADS.items():
        model = scrambled(build())
        model.push_to_hub(f"user/{head}")
        assert behaviour(auto_class(model).from_pretrained(f"user/{head}"), rows(4)) == behaviour(model, rows(4))


def stock_class(folder):
    model = scrambled(tiny.tagger())
    model.save_pretrained(folder, push_to_hub=True, repo_id="user/saved")
    loaded = transformers.AutoModelForTokenClassification.from_pretrained("user/saved", trust_remote_code=True)
    assert behaviour(loaded, ROWS) == behaviour(model, ROWS)


def from_trainer(folder):
    saving = {"save_strategy": "steps", "save_steps": 2, "hub_always_push": True, "hub_strategy": "checkpoint"}
    run = trainer(folder, push_to_hub=True, hub_model_id="user/trained", hub_private_repo=True, **saving)
    for stray in ("notes.txt", "secrets.json", "old.safetensors"):
        (folder / stray).write_text("stray")
    run.train()
    run.push_to_hub(data_credit="Synthetic rows")
    assert behaviour(Tagger.from_pretrained("user/trained"), ROWS) == behaviour(run.model, ROWS)
    assert behaviour(run_examples(hub_card("user/trained"))["pipe"].model, ROWS) == behaviour(run.model, ROWS)
    assert not list(folder.glob(".upload*"))


def to_branch(folder):
    run = trainer(folder, scrambled(tiny.tagger()), hub_model_id="branched")
    run.push_to_hub(revision="draft", blocking=False).result()
    assert behaviour(Tagger.from_pretrained("user/branched", revision="draft"), ROWS) == behaviour(run.model, ROWS)


def push_base(folder):
    huggingface_hub.create_repo("user/base", exist_ok=True)
    huggingface_hub.upload_folder(repo_id="user/base", folder_path=save_backbone(folder / "base"))
    return "user/base"


def from_command(folder):
    for name, flags in (("command", []), ("command-lora", ["--lora.r", 2])):
        flags += ["--push_to_hub", "--hub_model_id", name, "--output_dir", folder / name]
        assert run_command(folder, push_base(folder), *flags) == 0
        expected = behaviour(Tagger.from_pretrained(folder / name), ROWS)
        assert behaviour(Tagger.from_pretrained(f"user/{name}"), ROWS) == expected
        assert "pipe" in run_examples(hub_card(f"user/{name}"))


def tutorial(folder):
    page = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")
    page = page.replace("google/bert_uncased_L-2_H-128_A-2", push_base(folder)).replace("you/", "user/")
    with contextlib.chdir(folder):
        follow(page.replace("num_train_epochs: 3", "max_steps: 4"), recipe="entities.yaml")
        assert run_examples(page)["tagger"].model.labels == Tagger.from_pretrained("runs/entities").labels
        assert len(hs.predict("runs/entities", "news.txt")[0]["tags"]) == 9
    assert "Data: Synthetic news" in hub_card("user/entities")


def chat_adapter(folder):
    save_backbone(folder / "base", "llama")
    huggingface_hub.upload_folder(
        repo_id=huggingface_hub.create_repo("user/llama").repo_id, folder_path=folder / "base"
    )
    flags = ["--lora.r", 2, "--chat_template", "plain", "--push_to_hub", "--hub_model_id", "user/chat"]
    flags += ["--learning_rate", 0.05, "--generation_max_length", 5]
    assert run_command(folder, "user/llama", *flags, task="text-generation", rows=tiny.chat_rows) == 0
    pipe, chat = run_examples(hub_card("user/chat"))["pipe"], tiny.chat_rows(1)[0]["messages"][:1]
    assert pipe(chat, top_k=2) == hs.pipeline("text-generation", folder / "out")(chat, top_k=2)
    inputs = pipe.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    stock = peft.AutoPeftModelForCausalLM.from_pretrained("user/chat")
    assert stock(**inputs).logits.allclose(pipe.model(**inputs).logits)
    assert not stock(**inputs).logits.allclose(stock.unload()(**inputs).logits)


def peft_model(folder):
    base = scrambled(Tagger.from_pretrained(push_base(folder), id2label=tiny.TAGS))
    model = peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False))
    model.push_to_hub("user/adapter")
    assert behaviour(Tagger.from_pretrained("user/adapter"), ROWS) == behaviour(model, ROWS)


def adapter_then_merged(folder):
    pushes = {
        "trainer": lambda model, repo: trainer(folder / "merged", model, hub_model_id=repo).push_to_hub(),
        "model": lambda model, repo: model.push_to_hub(repo),
        "save": lambda model, repo: model.save_pretrained(folder / "saved", push_to_hub=True, repo_id=repo),
    }
    for way, push in pushes.items():
        repo, base = f"user/merged-by-{way}", scrambled(Tagger.from_pretrained(push_base(folder), id2label=tiny.TAGS))
        model = peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False))
        model.push_to_hub(repo)
        push(merged := model.merge_and_unload(), repo)
        assert behaviour(Tagger.from_pretrained(repo), ROWS) == behaviour(merged, ROWS)


def merged_then_adapter(folder):
    for flags in ([], ["--lora.r", 2, "--overwrite_output_dir"]):
        assert run_command(folder, push_base(folder), "--push_to_hub", "--hub_model_id", "then-adapter", *flags) == 0
    expected = behaviour(Tagger.from_pretrained(folder / "out"), ROWS)
    assert behaviour(Tagger.from_pretrained("user/then-adapter"), ROWS) == expected


def local_adapter(folder):
    base = save_backbone(folder / "base")
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        assert run_command(folder, base, "--push_to_hub", "--hub_model_id", "local", "--lora.r", 2) == 1
    assert "base model is not on the Hub" in printed.getvalue() and not list((folder / "out").iterdir())
    model = peft.get_peft_model(Tagger.from_pretrained(base, id2label=tiny.TAGS), peft.LoraConfig())
    for push in (
        lambda: model.push_to_hub("user/local"),
        trainer(folder / "run", model, hub_model_id="local").push_to_hub,
    ):
        with pytest.raises(ValueError, match="base model is not on the Hub"):
            push()
    assert not huggingface_hub.list_repo_files("user/local")


def canaries(folder):
    flags = ["--push_to_hub", "--hub_model_id", "canary", "--hub_token", "hf_CANARY", "--hub_always_push"]
    flags += ["--hub_strategy", "all_checkpoints", "--save_strategy", "best", "--load_best_model_at_end"]
    assert run_command(folder, save_backbone(folder / "base"), *flags) == 0
    run = trainer(folder / "kept", tiny.seq2seq(), tiny.pair_rows, **KEEPS_LISTS, hub_model_id="kept")
    run.train()
    run.push_to_hub()
    assert (folder / "kept" / "checkpoint-4" / "candidates.pt").exists()


def edited_card(folder):
    run = trainer(folder, hub_model_id="edited", overwrite_output_dir=True)
    run.push_to_hub()
    (folder / "README.md").write_text((folder / "README.md").read_text() + "\nAdded here.\n")
    on_hub = hub_card("user/edited").replace("## Use", "Added on the Hub.\n\n## Use")
    huggingface_hub.upload_file(path_or_fileobj=on_hub.encode(), path_in_repo="README.md", repo_id="user/edited")
    run.train()
    for _ in range(2):
        run.push_to_hub()
        card = hub_card("user/edited")
        assert [card.count(text) for text in ("Added here.", "Added on the Hub.", "those of step 4")] == [1, 1, 1]


def edited_card_from_another_folder(folder):
    def push(name, steps):
        run = trainer(folder / name, hub_model_id="moved", max_steps=steps, overwrite_output_dir=True)
        run.train()
        run.push_to_hub()
        return hub_card("user/moved")

    on_hub = push("first", 2).replace("---\n", "---\nlicense: mit\n", 1).replace("## Use", "## How to use")
    on_hub = on_hub.replace("| seed | 42 |\n", "") + "\n## Limits\n\nOnly news.\n"
    huggingface_hub.upload_file(path_or_fileobj=on_hub.encode(), path_in_repo="README.md", repo_id="user/moved")
    for name, steps in (("second", 3), ("third", 4), ("second", 5)):
        card = push(name, steps)
        assert card.count("## Limits\n\nOnly news.") == card.count("## How to use") == card.count("checksums") == 1
        assert "## Use" not in card and "| seed |" not in card and huggingface_hub.ModelCard(card).data.license == "mit"
        assert card.count("those of step") == card.count(f"those of step {steps}") == card.count("| validation |") == 1


def foreign_card(folder):
    huggingface_hub.create_repo("user/foreign")
    huggingface_hub.upload_file(path_or_fileobj=b"Mine.\n", path_in_repo="README.md", repo_id="user/foreign")
    trainer(folder, hub_model_id="foreign").push_to_hub()
    assert (folder / "README-earlier-1.md").read_text() == "Mine.\n"


def refused_before_training(folder):
    faults = {
        "The Hub would refuse the card": ["--hub_model_id", "refused", "--card.license", "mine"],
        "holds the adapter's base model": ["--hub_model_id", "user/base", "--lora.r", 2],
    }
    for message, flags in faults.items():
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            assert run_command(folder, push_base(folder), "--push_to_hub", *flags) == 1
        assert message in printed.getvalue() and not list((folder / "out").iterdir())


if __name__ == "__main__":
    if not huggingface_hub.constants.ENDPOINT.startswith("http://127.0.0.1:"):
        sys.exit("These scenarios push models, so they run only against the stand-in.")
    root, outcomes = Path(sys.argv[1]), {}
    for name in sys.argv[2:]:
        (root / name).mkdir()
        try:
            globals()[name](root / name)
            outcomes[name] = "passed"
        except Exception:
            outcomes[name] = traceback.format_exc()
    (root / "outcomes.json").write_text(json.dumps(outcomes))
