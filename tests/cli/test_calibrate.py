import json

import pytest

import hf_structured as hs
from tests import lookup, tiny
from tests.commands import column_file, mistake_of, output_of


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    """It is as sure of `ann` as of `rome`, and gives `b` a small chance."""
    model = lookup.tagger()
    model.get_input_embeddings().weight.data[tiny.VOCABULARY.index("b"), tiny.TAGS.index("B-LOC")] = 0.7
    return lookup.saved(model, tmp_path_factory.mktemp("tagger"))


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    """`ann` is a person half of the time, `rome` always a place, and `b` a place a quarter of the time."""
    counts = {"ann/B-PER": 40, "ann/O": 40, "rome/B-LOC": 40, "b/B-LOC": 20, "b/O": 60, "a/O": 200}
    sentences = (sentence for sentence, count in counts.items() for _ in range(count))
    return column_file(tmp_path_factory.mktemp("data") / "dev.conll", *sentences)


def test_scores_become_the_share_that_is_right(tagger, dev, tmp_path, capsys):
    results = json.loads(output_of(capsys, "calibrate", tagger, dev, "--output", tmp_path, "--json"))
    assert results["before"]["calibration_error"] > 0.25 and results["after"]["calibration_error"] < 0.06
    assert results["threshold"] is None and results["before"]["f1"] == results["after"]["f1"]
    ann, rome = hs.pipeline("ner", tmp_path)("ann a rome")
    assert (ann["score"], rome["score"]) == pytest.approx((0.5, 1), abs=0.08)
    assert hs.evaluate(tmp_path, dev, errors=True)["calibration_error"] == pytest.approx(
        results["after"]["calibration_error"]
    )
    assert hs.calibrate(tmp_path, dev, tmp_path) == results  # in place, and from the model's own probabilities again


@pytest.mark.parametrize(
    ("target", "precision", "recall"),
    [({"recall": 0.95}, 0.5, 1), ({"precision": 0.9}, 1, 0.4), ({"beta": 1}, 2 / 3, 0.8), ({"beta": 3}, 0.5, 1)],
)
def test_the_saved_threshold_meets_its_target(target, precision, recall, tagger, dev, tmp_path):
    after = hs.calibrate(tagger, dev, tmp_path, **target)["after"]
    scores = hs.evaluate(tmp_path, dev)
    assert (scores["precision"], scores["recall"]) == (after["precision"], after["recall"]) == (precision, recall)
    assert hs.evaluate(tmp_path, dev, threshold="off") == hs.evaluate(tagger, dev)


def test_training_on_forgets_the_calibration(tagger, dev, tmp_path):
    hs.calibrate(tagger, dev, tmp_path / "model", recall=0.9)
    hs.train(task="ner", model_name_or_path=tmp_path / "model", train_file=dev, output_dir=tmp_path / "on", max_steps=1)
    assert "calibration" not in hs.pipeline("ner", tmp_path / "on").model.options


def test_an_adapter_keeps_its_calibration(tagger, dev, tmp_path):
    file = column_file(tmp_path / "train.conll", "ann/B-PER rome/B-LOC")
    hs.train(task="ner", model_name_or_path=tagger, train_file=file, output_dir=tmp_path / "a", max_steps=1, lora={})
    hs.calibrate(tmp_path / "a", dev, tmp_path / "b", recall=0.95)
    assert (hs.evaluate(tmp_path / "a", dev)["recall"], hs.evaluate(tmp_path / "b", dev)["recall"]) == (0.8, 1)


def test_plain_tags_are_calibrated_word_by_word(tmp_path):
    folder = lookup.saved(lookup.tagger(["DET", "NOUN"], {"ann": "NOUN"}), tmp_path / "model")
    file = column_file(tmp_path / "dev.conll", *["a/DET ann/NOUN", "a/DET ann/DET"] * 60)
    hs.calibrate(folder, file, tmp_path / "out")
    assert hs.predict(tmp_path / "out", file)[0]["tag_scores"] == pytest.approx([1, 0.5], abs=0.06)


def test_mistakes_save_nothing(tagger, dev, tmp_path, capsys):
    def mistake(*words, file=dev, model=tagger, output=tmp_path / "out"):
        return mistake_of(capsys, "calibrate", model, file, "--output", output, "--quiet", *words)

    firms = column_file(tmp_path / "firms.conll", "ann/B-PER a/B-ORG")
    with pytest.raises(ValueError, match=r"recall of 0.95 is out of reach.* recall 0.500"):
        hs.calibrate(tagger, firms, tmp_path / "out", recall=0.95)
    assert "from 0 to 1" in mistake("--recall", "95")
    assert "one of precision and recall" in mistake("--recall", "0.9", "--precision", "0.9")
    assert "marks no entities" in mistake(file=column_file(tmp_path / "none.conll", "a/O"))
    assert "not empty" in mistake(output=tmp_path)
    assert "for taggers and span models" in mistake(model=lookup.saved(tiny.classifier(), tmp_path / "classifier"))
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_export_is_calibrated_before_or_after(tagger, dev, tmp_path):
    pytest.importorskip("onnxruntime")
    hs.calibrate(tagger, dev, tmp_path / "model", recall=0.95)
    hs.export(tmp_path / "model", tmp_path / "export")
    assert hs.evaluate(tmp_path / "export", dev)["recall"] == 1
    hs.calibrate(tmp_path / "export", dev, tmp_path / "again", precision=0.9)
    assert hs.evaluate(tmp_path / "again", dev)["precision"] == 1
    scores = [hs.pipeline("ner", tmp_path / name)("ann", threshold=0.1)[0]["score"] for name in ("model", "again")]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
