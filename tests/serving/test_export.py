"""The command: what it takes, what it checks and what it leaves behind."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import hf_structured as hs
from hf_structured import messages
from hf_structured.serving.conversion import convert, graphs
from hf_structured.tasks.tagging.exporter import TaggerExporter
from tests import lookup, tiny
from tests.commands import column_file, mistake_of, output_of, written
from tests.serving.models import TEXTS, approximately, random_batch, randomised, session_of


@pytest.fixture
def untraced(tagger, monkeypatch):
    """Spare the tracing, whose result the shared export already holds."""
    import onnx_ir

    def load(model, network):
        return onnx_ir.external_data.load_to_model(onnx_ir.load(tagger[1] / "scores.onnx"))

    monkeypatch.setattr(convert, "traced", load)


def test_int8_is_smaller_scores_both_models_and_ignores_the_batch(tmp_path, capsys):
    source = lookup.saved(model := randomised(), tmp_path / "source")
    gold = column_file(tmp_path / "gold.conll", "bob/B-PER lee/I-PER a/O", "rome/B-LOC ann/B-PER b/O c/O")
    printed = output_of(capsys, "export", source, tmp_path / "int8", "--int8", "--validation_file", gold)
    assert "int8" in printed.splitlines()[0]
    for line, name in zip(printed.splitlines()[-2:], (source, tmp_path / "int8"), strict=True):
        assert line.split()[3] == f"{hs.evaluate(name, gold)['f1']:.4f}"

    import onnx

    tables = onnx.load(tmp_path / "int8" / "model.onnx").graph.initializer
    matrices = {(tuple(table.dims), table.data_type) for table in tables if len(table.dims) == 2 and table.dims[1] > 1}
    assert {shape for shape, kind in matrices if kind == onnx.TensorProto.FLOAT} == {(32, 5), (6, 6)}  # head and CRF
    exported, batch = hs.pipeline("ner", tmp_path / "int8").model, random_batch([30, 8])
    batch.pop("word_mask")
    scores = exported.scores(**batch)
    alone = exported.scores(**{name: array[1:, :8] for name, array in batch.items()})
    np.testing.assert_allclose(scores[1:, :8], alone, atol=1e-5)
    expected = model(**{name: torch.from_numpy(array) for name, array in batch.items()}).logits.detach().numpy()
    assert 1e-5 < np.abs(scores - expected).max() < 0.03 * np.abs(expected).max()


@pytest.mark.slow
def test_a_stock_tagger_in_bfloat16(tmp_path):
    stock = transformers.AutoModelForTokenClassification.from_config(
        tiny.config("bert", id2label=dict(enumerate(tiny.TAGS)))
    )
    stock.load_state_dict(randomised().state_dict(), strict=False)
    hs.export(source := lookup.saved(stock.bfloat16(), tmp_path / "source"), tmp_path / "export", scheme="IOB1")
    expected = hs.pipeline("ner", source, scheme="IOB1", dtype="float32")(TEXTS)
    assert hs.pipeline("ner", tmp_path / "export")(TEXTS) == approximately(expected)


@pytest.mark.slow
def test_an_adapter_is_merged_with_its_crf(tmp_path):
    peft = pytest.importorskip("peft")
    model = hs.AutoStructuredModelForTokenClassification.from_pretrained(lookup.saved(randomised(), tmp_path / "base"))
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["value"], init_lora_weights=False))
    torch.nn.init.normal_(model.crf.transitions)
    model.save_pretrained(tmp_path / "adapter")
    hs.export(tmp_path / "adapter", tmp_path / "export")
    assert hs.pipeline("ner", tmp_path / "export")(TEXTS) == approximately(hs.pipeline("ner", model)(TEXTS))


@pytest.mark.parametrize(
    "saved",
    [
        {"word_splitting": "spaces"},
        {"row_size": {"sentences": 1, "most_sentences": 1, "most_words": 5}},
        {"context_words": 2},
        {"calibration": {"low": 0.5, "shift": 1.0}},
        {"calibration": {"threshold": 0.05}},
    ],
    ids=lambda saved: str(saved)[:30],
)
def test_what_a_checkpoint_saves_for_prediction_holds_in_its_export(tagger, untraced, saved, tmp_path):
    model = hs.AutoStructuredModelForTokenClassification.from_pretrained(tagger[0])
    model.options.update(saved)
    hs.export(source := lookup.saved(model, tmp_path / "source"), tmp_path / "export")
    rows = [{"document": "one", "text": text} for text in TEXTS if text]
    file = written(tmp_path / "texts.jsonl", "\n".join(map(json.dumps, rows)))
    found = hs.predict(tmp_path / "export", file)
    assert found == approximately(hs.predict(source, file))
    assert found != approximately(hs.predict(tagger[1], file))


def test_weights_too_large_for_one_file_go_beside_it(tagger, untraced, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_IN_ONE_FILE", 0)
    (tmp_path / ".partial-killed").mkdir()  # what a killed export leaves is no obstacle
    hs.export(tagger[0], tmp_path)
    assert (tmp_path / "model.onnx.data").stat().st_size > 30_000
    assert hs.pipeline("ner", tmp_path)(TEXTS) == approximately(hs.pipeline("ner", tagger[1])(TEXTS))
    batch = random_batch([20, 4])
    assert session_of(tmp_path).run(None, batch)[0].tolist() == session_of(tagger[1]).run(None, batch)[0].tolist()


def test_an_export_that_fails_its_check_replaces_nothing(tagger, untraced, tmp_path, monkeypatch, capsys):
    earlier = shutil.copytree(tagger[1], tmp_path / "earlier")
    other = lookup.saved(randomised(seed=1), tmp_path / "other")
    assert "scores are" in mistake_of(capsys, "export", other, earlier)
    constants, wrong = TaggerExporter.constants, {"moves": np.zeros((6, 6), np.float32)}
    monkeypatch.setattr(TaggerExporter, "constants", lambda exporter: constants(exporter) | wrong)
    assert "answers differ" in mistake_of(capsys, "export", tagger[0], tmp_path / "new")
    assert not (tmp_path / "new").exists()
    assert {f.name: f.read_bytes() for f in earlier.iterdir()} == {f.name: f.read_bytes() for f in tagger[1].iterdir()}


def test_exporting_again_keeps_an_edited_readme_and_an_open_pipeline(tagger, untraced, tmp_path, capsys):
    again = shutil.copytree(tagger[1], tmp_path / "again")
    pipe, readme = hs.pipeline("ner", again), written(again / "README.md", "My notes.")
    before = pipe(TEXTS)
    assert json.loads(output_of(capsys, "export", tagger[0], again, "--json"))["difference"] < 1e-5
    assert readme.read_text() == "My notes." and pipe(TEXTS) == before


def test_mistakes_are_named_before_the_tracing(tagger, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(convert, "traced", None)
    source, new = tagger[0], tmp_path / "new"
    for words, message in [
        ([lookup.saved(tiny.seq2seq(), tmp_path / "t5"), new], "seq2seq, which cannot be exported"),
        ([lookup.saved(tiny.one_pass(), tmp_path / "one_pass"), new], "cannot be exported"),
        ([source, source], "Name a new or empty folder"),
        ([source, written(tmp_path / "file", "")], "Name a new or empty folder"),
        ([tagger[1], new], "is an export already"),
        ([tmp_path / "typo", new], "no model folder"),
        ([source, new, "--validation_file", tmp_path / "typo.conll"], "no such file"),
        ([source, new, "--tag_column", 3], "there is none"),
    ]:
        assert message in mistake_of(capsys, "export", *words)
    monkeypatch.setattr(messages, "find_spec", lambda name: None)
    assert "pip install onnx onnxscript onnxruntime" in mistake_of(capsys, "export", source, new)
    assert not new.exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bart", "gpt2"])
def test_a_classifier_that_looks_for_its_last_token(kind, tmp_path):
    model, task, texts = tiny.classifier(kind, window=16), "text-classification", ["a b c d " * 20, "bob"]
    model.save_pretrained(tmp_path / "model")
    tiny.tokenizer(opening=True).save_pretrained(tmp_path / "model")
    hs.export(tmp_path / "model", tmp_path / "export")
    assert hs.pipeline(task, tmp_path / "export")(texts) == approximately(hs.pipeline(task, tmp_path / "model")(texts))
