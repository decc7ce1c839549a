"""`train` from incomplete labels, a list of names, a teacher or raw text."""

import json
import random
from statistics import fmean

import pytest
import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers

import hf_structured as hs
from hf_structured.cli.main import main
from hf_structured.formats.schemes import label_inventory
from hf_structured.tasks.teachers import Teacher
from hf_structured.training.trainer import StructuredTrainer
from hf_structured.workflows.supervision import labels
from hf_structured.workflows.supervision.ratio import COMPLETE, Probe
from tests import lookup, tiny
from tests.cli.workspace import QUICK, base_model, flags, write_columns, write_json_lines

NAMES = "ann\tPER\nbob lee\tPER\nrome\tLOC\noslo city\tLOC\n"
LEARNING = QUICK | {"max_steps": 50, "learning_rate": 1e-2}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return base_model(tmp_path_factory.mktemp("base") / "bert", "bert")


@pytest.fixture
def run(base, tmp_path):
    """The settings of a tagger with raw text and validation data, and no labels to train on."""
    (tmp_path / "raw.txt").write_text("".join(" ".join(row["tokens"]) + "\n" for row in tiny.tagged_rows(120)))
    (tmp_path / "names.tsv").write_text(NAMES)
    validation = write_columns(tmp_path / "dev.conll", tiny.tagged_rows(24, seed=1))
    files = {"unlabeled_file": tmp_path / "raw.txt", "validation_file": validation, "output_dir": tmp_path / "out"}
    return LEARNING | {"task": "ner", "model_name_or_path": base, **files}


def card_of(run):
    return (run["output_dir"] / "README.md").read_text()


@pytest.mark.parametrize("task", ["ner", "nested-ner"])
def test_a_list_of_names_trains_a_model_and_stays_out_of_it(task, run, tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "MOST_IN_MEMORY", 10)
    assert hs.train(**run | {"task": task}, gazetteer=tmp_path / "names.tsv")["eval_f1"] > 0.95
    held_out = {tuple(row["tokens"]) for row in tiny.tagged_rows(24, seed=1)}
    repeated = sum(tuple(row["tokens"]) in held_out for row in tiny.tagged_rows(120))
    assert repeated and f"{repeated} rows of unlabeled_file left out" in card_of(run)
    assert f"{120 - repeated} rows from a list of names" in card_of(run) and "counts as complete" in card_of(run)
    assert not any(b"oslo city" in file.read_bytes() for file in run["output_dir"].rglob("*") if file.is_file())


def some_marks(rows):
    """Each mention keeps its mark by a chance of 0.3."""
    rng, task = random.Random(0), hs.tasks.task_named("ner")
    kept = ([span for span in task.spans_of(row["tags"], "IOB2") if rng.random() < 0.3] for row in rows)
    return [task.marked_row(row["tokens"], spans) for row, spans in zip(rows, kept, strict=True)]


@pytest.mark.parametrize(("task", "objective"), [("ner", "mle"), ("ner", "auto"), ("nested-ner", "mle")])
def test_incomplete_labels_find_what_was_not_marked(task, objective, run, tmp_path, capsys):
    file = write_columns(tmp_path / "some.conll", some_marks(tiny.tagged_rows(200)))
    run |= {"task": task, "train_file": file, "unlabeled_file": None, "per_device_train_batch_size": 32}
    assert hs.train(**run | {"output_dir": tmp_path / "complete"})["eval_f1"] < 0.5
    assert hs.train(**run, incomplete_labels=True, objective=objective)["eval_f1"] > 0.85
    tags = [tag for row in tiny.tagged_rows(24, seed=1) for tag in row["tags"]]
    assert (
        f"entity_ratio {1 - tags.count('O') / len(tags):.3f} (from 24 fully labelled rows)" in capsys.readouterr().out
    )


def test_complete_labels_train_as_if_nothing_were_said(run, tmp_path):
    run |= {"train_file": write_columns(tmp_path / "a.conll", tiny.tagged_rows(64)), "unlabeled_file": None}
    for name in (True, False):
        hs.train(**run | {"output_dir": tmp_path / str(name), "max_steps": 4}, incomplete_labels=name)
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("True", "False")))


@pytest.mark.parametrize(("task", "scheme"), [("ner", "IOB2"), ("ner", "IOBES"), ("nested-ner", "IOB2")])
def test_a_teacher_needs_no_training_file(task, scheme, run, tmp_path):
    answers = lookup.ANSWERS | (
        {"ann": "S-PER", "lee": "E-PER", "rome": "S-LOC", "city": "E-LOC"} if scheme == "IOBES" else {}
    )
    teacher = lookup.saved(lookup.tagger(label_inventory(["LOC", "PER"], scheme), answers), tmp_path / "teacher")
    run |= {"task": task, "teacher": teacher} | ({"scheme": "IOB2"} if task == "ner" else {})
    assert hs.train(**run)["eval_f1"] > 0.95
    assert "rows from a model: teacher" in card_of(run) and str(tmp_path) not in card_of(run)


def test_a_teacher_runs_once_unless_it_changes(run, tmp_path, monkeypatch):
    calls, columns = [], Teacher.columns
    monkeypatch.setattr(Teacher, "columns", lambda self, rows: calls.append(len(rows)) or columns(self, rows))
    for answers, count in (({"ann": "B-PER"}, 1), ({"ann": "B-PER"}, 1), ({"ann": "B-LOC"}, 2)):
        teacher = lookup.saved(lookup.tagger(answers=answers | {"d": "I-LOC"}), tmp_path / "teacher")
        hs.train(**run | {"max_steps": 1}, teacher=teacher, overwrite_output_dir=True)
        assert len(calls) == count


@pytest.mark.parametrize("task", ["text-classification", "seq2seq"])
def test_classifiers_and_generators_take_a_teacher(task, base, tmp_path):
    if task == "seq2seq":
        base, key = base_model(tmp_path / "t5", "t5"), "source"
        rows = [{key: row[key], "target": row["references"][0]} for row in tiny.pair_rows(64)]
    else:
        key, rows = "text", tiny.labelled_rows(64)
    file = write_json_lines(tmp_path / "rows.jsonl", rows)
    settings = LEARNING | {"task": task, "model_name_or_path": base}
    hs.train(**settings, train_file=file, output_dir=tmp_path / "teacher")
    raw = write_json_lines(tmp_path / "raw.jsonl", [{key: row[key]} for row in rows])
    hs.train(**settings, teacher=tmp_path / "teacher", unlabeled_file=raw, output_dir=tmp_path / "student")
    assert hs.evaluate(tmp_path / "student", file)["exact_match" if task == "seq2seq" else "accuracy"] == 1


@pytest.mark.parametrize("source", ["self", "all"])
def test_a_stopped_run_ends_as_a_whole_one(source, run, tmp_path, monkeypatch):
    gold = write_columns(tmp_path / "gold.conll", tiny.tagged_rows(16, seed=2))
    run |= {"train_file": gold, "max_steps": 6, "save_strategy": "steps", "save_steps": 2}
    if source == "all":
        (tmp_path / "names.tsv").write_text("ann\tPER\nrome\tLOC\nrome\tPER\n")
        run["gazetteer"] = tmp_path / "names.tsv"
    hs.train(**run | {"output_dir": tmp_path / "whole"})
    step = StructuredTrainer.training_step

    def stopping(self, *args):
        if self.state.global_step == 3 and len(self.train_dataset) > 16:
            raise KeyboardInterrupt
        return step(self, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StructuredTrainer, "training_step", stopping)
        hs.train(**run)
    text = run["unlabeled_file"].read_text()
    run["unlabeled_file"].write_text(text.replace("a b", "b a"))
    with pytest.raises(ValueError, match="change in the training rows"):
        hs.train(**run)
    run["unlabeled_file"].write_text(text)
    hs.train(**run)
    weights = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "out"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert "16 rows from people" in card_of(run) and not list(run["output_dir"].glob("first-round*"))
    masking = json.loads((run["output_dir"] / "config.json").read_text())["structured"]["training"]["word_masking"]
    assert (masking > 0) == (source == "self")


def test_inspect_shows_what_matched(run, tmp_path, capsys):
    (tmp_path / "raw.txt").write_text("ann met ann in oslo city.\nanna\n")
    given = {"task": "ner", "unlabeled_file": tmp_path / "raw.txt", "gazetteer": tmp_path / "names.tsv"}
    assert main(["inspect", *flags(**given)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["PER", "matches", "2"] in lines and lines[-2:] == [["ann", "PER", "2"], ["oslo", "city", "LOC", "1"]]


def test_the_weight_column_of_a_file_is_read(run, tmp_path):
    rows = [{"tokens": ["ann"], "tags": [tag], "weight": w} for tag, w in [("B-PER", 0.1)] * 3 + [("B-LOC", 1)]]
    run |= {"unlabeled_file": None, "validation_file": None, "max_steps": 20}
    hs.train(**run, train_file=write_json_lines(tmp_path / "a.jsonl", rows))
    assert hs.pipeline("ner", run["output_dir"])("ann")[0]["entity_group"] == "LOC"
    with pytest.raises(ValueError, match=r"b.jsonl, line 2: The weight .* not -1"):
        hs.train(**run, train_file=write_json_lines(tmp_path / "b.jsonl", [rows[0], rows[0] | {"weight": -1}]))
    (tmp_path / "c.csv").write_text("sentence_id,token,tag,weight\n1,ann,B-PER,2\n1,a,O,0.5\n2,rome,B-LOC,1\n")
    with pytest.raises(ValueError, match=r"c.csv, line 2: The weight .* one number .* not \['2', '0.5'\]"):
        hs.train(**run, train_file=tmp_path / "c.csv")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gazetteer": "other.tsv"}, "No name of the gazetteer"),
        ({"gazetteer": "names.tsv", "unlabeled_file": None}, "needs unlabeled_file"),
        ({"gazetteer": "names.tsv", "entity_ratio": 1.5}, "between 0 and 1"),
        ({"gazetteer": "names.tsv", "entity_ratio": 0.01}, "but the gazetteer marks"),
        ({"gazetteer": "names.tsv", "validation_file": None}, "Set entity_ratio"),
        ({"gazetteer": "names.tsv", "unlabeled_file": "dev.conll"}, "no text that is not also validation"),
        ({"teacher": "people"}, "has PER, and lacks the data's LOC"),
        ({"teacher": "classes"}, "cannot teach"),
        ({"train_file": "dev.conll", "entity_ratio": 0.1}, "is for incomplete_labels"),
        ({}, "needs train_file, or"),
    ],
)
def test_bad_input_is_refused_before_training(settings, message, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.tsv").write_text("Ann\tPER\n")
    lookup.saved(lookup.tagger(["O", "B-PER", "I-PER"], {}), "people")
    lookup.saved(tiny.classifier(), "classes")
    with pytest.raises(ValueError, match=message):
        hs.train(**run | settings)
    assert not list(tmp_path.glob("out/*"))


def test_a_teacher_may_be_stock_or_an_export_and_have_further_types(run, tmp_path):
    names = label_inventory(["LOC", "MISC", "PER"], "IOB2")
    ours = lookup.tagger(names, lookup.ANSWERS | {"d": "B-MISC"})
    stock = transformers.AutoModelForTokenClassification.from_config(
        tiny.config("bert", id2label=dict(enumerate(names)))
    )
    stock.load_state_dict(ours.state_dict(), strict=False)
    hs.export(lookup.saved(ours, tmp_path / "ours"), tmp_path / "export")
    run["train_file"] = write_columns(tmp_path / "gold.conll", [{"tokens": ["ann"], "tags": ["B-PER"]}])
    for teacher in (lookup.saved(stock, tmp_path / "stock"), tmp_path / "export"):
        assert hs.train(**run, teacher=teacher, overwrite_output_dir=True)["eval_f1"] > 0.95
        assert "MISC left out" in card_of(run)


@pytest.mark.parametrize("task", ["text-generation", "parsing"])
def test_prompts_and_trees_teach_themselves(task, base, tmp_path):
    if task == "parsing":
        rows = [
            {"tokens": [*words, "d"], "spans": [{"start": 0, "end": len(words) + 1, "label": "S"}, *spans]}
            for words, spans in map(dict.values, tiny.span_rows(32))
        ]
        raw, score = [{"text": " ".join(row["tokens"])} for row in rows], "f1"
    else:
        base, rows = base_model(tmp_path / "llama", "llama"), tiny.prompt_rows(32)
        raw, score = [{"prompt": row["prompt"]} for row in rows], "exact_match"
    files = {"train_file": write_json_lines(tmp_path / "a.jsonl", rows), "output_dir": tmp_path / "out"}
    files["unlabeled_file"] = write_json_lines(tmp_path / "raw.jsonl", raw)
    hs.train(**LEARNING, **files, task=task, model_name_or_path=base, word_masking=0)
    assert hs.evaluate(tmp_path / "out", files["train_file"])[score] > 0.9


def test_the_coverage_is_told_from_the_marks_alone():
    """The backbone's states tell names from other words, as a pretrained one's do, but not which names are marked."""
    words, rng = [f"{kind}{number}" for kind in "nw" for number in range(400)], random.Random(0)
    backend = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["?", *words])}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="?")
    torch.manual_seed(0)
    config = tiny.config("bert", vocab_size=801)
    model = hs.AutoStructuredModelForTokenClassification.from_config(config, id2label=tiny.TAGS).eval()
    model.get_input_embeddings().weight.data[1:401, 0] += 0.2
    texts = [rng.sample(words, 6) for _ in range(400)]

    def marking(count):
        return [{"tokens": text, "tags": ["B-PER" if w in words[:count] else "O" for w in text]} for text in texts]

    assert Probe(model, tokenizer, marking(400)).coverage() == 1 and not Probe(model, tokenizer, marking(10)).is_fitted
    probe = Probe(model, tokenizer, rows := marking(160))
    opened = probe.narrowed(rows, 0.2, [0.3, 0.0])
    kept = [
        (word, is_open) for row in opened for word, is_open in zip(row["tokens"], row["candidate_words"], strict=True)
    ]
    assert all(is_open for word, is_open in kept if word[0] == "n")
    assert fmean(is_open for word, is_open in kept if word[0] == "w") < 0.5
    assert probe.coverage() == pytest.approx(0.4 / COMPLETE, abs=0.15)


def test_a_sentence_takes_its_weight_from_any_of_its_words(run, tmp_path):
    file, rows = tmp_path / "a.csv", "sentence_id,token,tag,weight\n1,a,O,\n1,ann,B-PER,5\n2,rome,B-LOC,2\n2,a,O,2.0\n"
    file.write_text(rows + "3,a,O,\n" * 12_000 + "3,bob,B-PER,4\n")  # the last is read in two parts
    assert [*map(float, hs.load_tagged(file)["weight"])] == [5, 2, 4]
    file.write_text(rows + "3,bob,B-PER,2\n3,a,O,0.5\n")
    with pytest.raises(ValueError, match=r"a.csv, line 6: .* not \['2', '0.5'\]"):
        hs.train(**run, train_file=file)
