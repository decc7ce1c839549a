"""`calibrate` and `audit` know the rows that a model has trained on, from a record that gives none of them away."""

import base64
import json
import random
import shutil

import numpy as np
import pytest

import hf_structured as hs
from tests import lookup, tiny
from tests.cli.workspace import QUICK, write_columns, write_json_lines
from tests.commands import mistake_of


def rows(count, seed):
    """Long enough that no two are alike."""
    parts = tiny.tagged_rows(4 * count, seed)
    return [{key: [x for part in parts[at::count] for x in part[key]] for key in parts[0]} for at in range(count)]


TRAIN, DEV = rows(200, 0), rows(200, 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A folder in which `train` ran, with relative names, and wrote `model`."""
    folder = tmp_path_factory.mktemp("run")
    write_columns(folder / "train.conll", TRAIN), write_columns(folder / "dev.conll", DEV)
    base = lookup.saved(lookup.tagger(), folder / "base")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        hs.train(task="ner", model_name_or_path=base, train_file="train.conll", output_dir="model", **QUICK)
    return folder


@pytest.mark.parametrize(
    "some", [TRAIN, random.Random(0).sample(TRAIN, 30), DEV[:100] + TRAIN], ids=["copy", "subset", "mixed"]
)
def test_training_rows_are_refused_in_any_order_and_format(run, some, tmp_path, capsys):
    model = shutil.copytree(run / "model", tmp_path / "pushed", ignore=shutil.ignore_patterns("*.yaml"))
    file = write_json_lines(tmp_path / "rows.jsonl", some)
    assert "has trained on" in mistake_of(capsys, "calibrate", model, file, "--output", tmp_path / "out")
    assert "--folds" in mistake_of(capsys, "audit", model, file)
    assert "an encoder that has not" in mistake_of(
        capsys, "audit", model, file, "--folds", 2, "--model_name_or_path", model
    )
    assert not (tmp_path / "out").exists()


def test_a_held_out_file_may_repeat_a_few_training_rows(run, tmp_path):
    file = write_columns(tmp_path / "dev.conll", DEV + TRAIN[:20])
    assert hs.calibrate(run / "model", file, tmp_path / "out")["rows"] == 220
    assert hs.audit(run / "model", file) == []


@pytest.mark.parametrize("lora", [False, True])
def test_the_trainer_adds_its_rows_to_the_earlier_ones(run, lora, tmp_path):
    model = hs.AutoStructuredModelForTokenClassification.from_pretrained(run / "model")
    if lora:
        peft = pytest.importorskip("peft")
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["value"]))
    trainer = hs.StructuredTrainer(
        model, tiny.arguments(tmp_path), train_dataset=DEV, processing_class=tiny.tokenizer()
    )
    trainer.train()
    trainer.save_model()
    hs.calibrate(tmp_path, write_columns(tmp_path / "test.conll", rows(50, 2)), tmp_path / "copy")
    for name in ("train.conll", "dev.conll"):
        with pytest.raises(ValueError, match="has trained on"):
            hs.audit(tmp_path / "copy", run / name)


def test_a_model_of_format_2_is_judged_by_its_recipe_and_its_copy_names_no_path(run, tmp_path):
    model = shutil.copytree(run, tmp_path / "moved") / "model"
    config = json.loads((model / "config.json").read_text())
    config["structured"].pop("trained_on", None)
    (model / "config.json").write_text(json.dumps(config))
    hs.calibrate(model, run / "dev.conll", copy := tmp_path / "copy")
    for folder in (model, copy):
        with pytest.raises(ValueError, match="has trained on"):
            hs.calibrate(folder, run / "train.conll", tmp_path / "out")
    content = b"".join(file.read_bytes() for file in copy.iterdir())
    assert str(run.parent).encode() not in content and b"train.conll" not in content and b"max_steps" in content


@pytest.mark.parametrize("count", [1000, 100_000])
def test_half_of_all_other_texts_pass_the_record_too(count):
    from hf_structured.tasks.analysis import trained_rows

    texts, others = ([f"{name} {number}" for number in range(count)] for name in ("seen", "unseen"))
    record = trained_rows.row_filter(texts)
    bits = np.unpackbits(np.frombuffer(base64.b64decode(record["bits"]), np.uint8))
    assert bits.mean() == pytest.approx(0.5, abs=0.03) and len(record["bits"]) < 6000
    assert trained_rows.has_trained_on([record], texts[:300]) and not trained_rows.has_trained_on([record], others)
    assert not any(trained_rows.has_trained_on([record], [text]) for text in texts[:50])
