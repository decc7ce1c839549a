"""Lists, teachers, raw text and weights, where they do not fit the rest of the data or change between runs."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import hf_structured as hs
from hf_structured.formats.schemes import convert, label_inventory
from hf_structured.tasks.teachers import Teacher
from hf_structured.workflows.train import Training
from tests import lookup, tiny
from tests.cli.workspace import QUICK, base_model, write_columns, write_json_lines

PEOPLE = "ann\tPER\nbob lee\tPER\n"


def written(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A tagger's settings, in a folder that also has `dev.conll` and the model `teacher`."""
    monkeypatch.chdir(tmp_path)
    write_columns(tmp_path / "dev.conll", tiny.tagged_rows(24, seed=1))
    lookup.saved(lookup.tagger(), "teacher")
    raw = written("raw.txt", "".join(" ".join(row["tokens"]) + "\n" for row in tiny.tagged_rows(120)))
    files = {"model_name_or_path": base_model(tmp_path / "bert", "bert"), "unlabeled_file": raw, "output_dir": "out"}
    return QUICK | files | {"task": "ner", "learning_rate": 1e-2}


def rows_of(run, **settings):
    return Training(run | settings).trainer.train_dataset


def entities(text, task="ner"):
    return [(one["word"], one["entity_group"]) for one in hs.pipeline(task, "out")(text)]


@pytest.mark.parametrize("task", ["ner", "nested-ner"])
@pytest.mark.parametrize("ratio", [None, 0.35])
def test_a_type_that_only_the_validation_data_has_is_not_guessed(task, ratio, run):
    run |= {"task": task, "max_steps": 50, "validation_file": "dev.conll", "entity_ratio": ratio}
    hs.train(**run, gazetteer=written("names.tsv", PEOPLE))
    found = entities("a ann b rome c oslo city d bob lee", task)
    assert {kind for _, kind in found} == {"PER"}
    assert ratio or found == [("ann", "PER"), ("bob lee", "PER")]
    assert "marks no LOC" in Path("out/README.md").read_text()


def test_a_list_that_is_complete_for_one_type_leaves_the_others_open(run, monkeypatch):
    monkeypatch.setattr("hf_structured.workflows.supervision.ratio.Probe.coverage", lambda *_: 1)
    gold = write_columns(Path("gold.conll"), tiny.tagged_rows(12, seed=2))
    hs.train(**run | {"max_steps": 50}, train_file=gold, gazetteer=written("names.tsv", PEOPLE))
    assert entities("a ann b rome") == [("ann", "PER"), ("rome", "LOC")]


@pytest.mark.parametrize("scheme", ["IO", "IOB1", "IOB2"])
def test_the_share_of_entity_words_is_the_same_in_any_scheme(scheme, run):
    trainer = Training(run | {"gazetteer": written("n.tsv", PEOPLE), "entity_ratio": 0.5, "scheme": scheme}).trainer
    batch, model, spaces = trainer.data_collator(trainer.train_dataset), trainer.model, []
    model(**batch, objective=lambda space, gold: spaces.append(space) or space.log_partition())
    outside = spaces[0].target.marginals()[..., 0].sum() / batch["word_mask"].sum()
    assert outside.item() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("scheme", ["IO", "IOB1", "stock IOB1"])
def test_a_teacher_that_opens_entities_with_i_teaches_whole_names(scheme, run):
    words, own = [*lookup.ANSWERS], scheme.removeprefix("stock ")
    answers = dict(zip(words, convert([*lookup.ANSWERS.values()], "IOB2", "IO"), strict=True))
    teacher = lookup.tagger(label_inventory(["LOC", "PER"], own), answers, scheme=own)
    if own != scheme:
        config = tiny.config("bert", id2label=dict(enumerate(teacher.labels)))
        weights, teacher = teacher.state_dict(), transformers.AutoModelForTokenClassification.from_config(config)
        teacher.load_state_dict(weights, strict=False)
    hs.train(**run | {"max_steps": 50}, teacher=lookup.saved(teacher, "other"), scheme="IOB2")
    found = hs.pipeline("ner", "out")("a ann b oslo city d bob lee")
    assert [one["word"] for one in found] == ["ann", "oslo city", "bob lee"]
    assert min(one["score"] for one in found) > 0.7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": "bert"}, "has no head"),
        ({"teacher": "bert", "task": "text-classification"}, "has no head"),
        ({"gazetteer": "names.tsv", "validation_file": "dev.conll"}, "has PERSON, but the annotated data has LOC, PER"),
        ({"teacher": "teacher", "unlabeled_file": "raw.csv"}, r"raw.csv, line 3: The weight .* not 'much'"),
        ({"train_file": "zero.jsonl"}, "Every training row has a weight of 0"),
    ],
)
def test_what_would_teach_nothing_is_refused(settings, message, run):
    written("names.tsv", "ann\tPERSON\n")
    written("raw.csv", "text,weight\nann a,1\nrome b,much\n")
    write_json_lines(Path("zero.jsonl"), [row | {"weight": 0} for row in tiny.tagged_rows(4)])
    with pytest.raises(ValueError, match=message):
        hs.train(**run | settings)


def test_held_out_sentences_are_found_however_the_raw_text_holds_them(run):
    held = ["Ann met `` Bob '' .", "Lee has left Oslo for good . Rome was warm .", "Yes .", "a b c d " * 5]
    file = write_json_lines(Path("a.jsonl"), [{"tokens": t.split(), "tags": ["O"] * len(t.split())} for t in held])
    raw = ['Ann met "Bob".', "Rome was warm.", "It rained. Lee has left Oslo for good.", "Yes.", "Yes. Bob stays."]
    raw += ['It rained. Ann met "Bob".', "Yes, Bob stays.", 'He said "no." Ann met Bob.']
    run["unlabeled_file"] = written("raw.txt", "\n".join(raw))
    for size in (None, 1):
        rows = rows_of(run, teacher="teacher", test_file=file, max_eval_samples=size)
        assert [row["tokens"] for row in rows] == [["Yes", ",", "Bob", "stays", "."]]


def test_raw_text_has_its_own_columns_and_weights(run):
    gold = write_json_lines(Path("gold.jsonl"), [{"w": ["ann"], "t": ["B-PER"], "Weight": 3}])
    raw = [written("raw.csv", "id,text,Weight\n1,ann a,2\n2,rome b,\n"), written("raw.txt", "bob lee\n")]
    rows = rows_of(run, teacher="teacher", train_file=gold, token_column="w", tag_column="t", unlabeled_file=raw)
    found = [(" ".join(row["tokens"]), row.get("weight")) for row in rows]
    assert found == [("ann", 3), ("ann", 3), ("ann a", 2), ("rome b", None), ("bob lee", None)]


@pytest.mark.parametrize("objective", ["mle", "hinge"])
def test_weights_hold_under_accumulation(objective, run):
    rows = [row | {"weight": w} for row, w in zip(tiny.tagged_rows(8), [0, 3, None, 0.5] * 2, strict=True)]
    run |= {"unlabeled_file": None, "optim": "sgd", "max_steps": 2, "objective": objective, "mle_steps": 0}
    relabelled = [row | {"tags": ["O"] * len(row["tags"])} if row["weight"] == 0 else row for row in rows]
    for size, some in ((8, rows), (2, relabelled)):
        batch = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 8 // size}
        hs.train(**run | batch | {"output_dir": str(size)}, train_file=write_json_lines(Path("a.jsonl"), some))
    torch.testing.assert_close(load_file("8/model.safetensors"), load_file("2/model.safetensors"))


def test_a_teacher_runs_again_when_its_tokenizer_or_its_base_changes(run, monkeypatch):
    peft, calls, columns = pytest.importorskip("peft"), [], Teacher.columns
    monkeypatch.setattr(Teacher, "columns", lambda self, rows: calls.append(0) or columns(self, rows))
    gold = write_columns(Path("gold.conll"), tiny.tagged_rows(12, seed=2))
    hs.train(**run | {"unlabeled_file": None, "output_dir": "lora"}, train_file=gold, lora={"r": 2})
    assert peft.PeftConfig.from_pretrained("lora").r == 2

    def runs():
        rows_of(run, teacher="lora")
        return len(calls)

    assert (runs(), runs()) == (1, 1)
    saved = json.loads(Path("lora/tokenizer.json").read_text())
    saved["model"]["vocab"] |= {"ann": saved["model"]["vocab"]["rome"], "rome": saved["model"]["vocab"]["ann"]}
    written("lora/tokenizer.json", json.dumps(saved))
    assert runs() == 2
    transformers.AutoModel.from_config(tiny.config("bert", max_position_embeddings=512)).save_pretrained("bert")
    assert runs() == 3


def test_compare_trains_again_when_the_list_changes(run):
    run |= {"validation_file": "dev.conll", "gazetteer": "names.tsv", "compare": {"seeds": "1", "branches": "hinge"}}
    for names, count in ((PEOPLE, 1), (PEOPLE, 1), (PEOPLE + "rome\tLOC\n", 2)):
        written("names.tsv", names)
        hs.compare(**run)
        assert [len([*Path("out", part).iterdir()]) for part in ("warm-ups", "branches")] == [count, 2 * count]


def test_self_training_takes_a_temperature(run):
    hs.train(**run, train_file="dev.conll", objective="distillation", objective_kwargs={"temperature": 2})
    record = json.loads(Path("out/config.json").read_text())["structured"]["training"]
    assert record["objective"]["temperature"] == 2


def test_self_training_resumes_inside_its_first_round(run, monkeypatch):
    run |= {"train_file": "dev.conll", "save_strategy": "steps", "save_steps": 2}
    hs.train(**run | {"output_dir": "whole"})
    steps, step = [], hs.StructuredTrainer.training_step

    def stopping(self, *args):
        steps.append(self.state.global_step)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return step(self, *args)

    monkeypatch.setattr(hs.StructuredTrainer, "training_step", stopping)
    with pytest.raises(KeyboardInterrupt):
        hs.train(**run)
    hs.train(**run)
    assert steps[4:] == [2, 3, 0, 1, 2, 3]
    torch.testing.assert_close(load_file("whole/model.safetensors"), load_file("out/model.safetensors"), rtol=0, atol=0)
