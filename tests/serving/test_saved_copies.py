"""What is saved for others names no folder of this machine; and spaCy's spans keep their own scores."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

import hf_structured as hs
from tests import lookup, tiny
from tests.serving.models import TEXTS, approximately, randomised
from tests.serving.test_spacy import listed, pipeline_with, spacy


def assert_names_no_path(folder, tmp_path):
    for file in filter(Path.is_file, folder.rglob("*")):
        for path in (tmp_path.parent, sys.prefix, Path(hs.__file__).parent, "hf_secret"):
            assert str(path).encode() not in file.read_bytes(), file


def test_an_export(tagger, tmp_path):
    assert_names_no_path(tagger[1], tmp_path)


@pytest.mark.parametrize("kind", ["checkpoint", "export", "adapter"])
def test_a_spacy_pipeline(kind, tagger, tmp_path):
    source = shutil.copytree(tagger[kind == "export"], tmp_path / "base")
    options = {} if kind == "export" else {"tokenizer": str(source), "token": "hf_secret"}
    if kind == "adapter":
        peft = pytest.importorskip("peft")
        model = hs.AutoStructuredModelForTokenClassification.from_pretrained(source)
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["value"], init_lora_weights=False))
        torch.nn.init.normal_(model.crf.transitions)
        model.save_pretrained(source := tmp_path / "adapter")
    nlp = pipeline_with(source, options=options)
    expected = listed(nlp(TEXTS[-2]).ents)
    nlp.to_disk(tmp_path / "nlp")
    shutil.rmtree(tmp_path / "base")
    assert_names_no_path(tmp_path / "nlp", tmp_path)
    for again in (nlp, spacy.load(tmp_path / "nlp")):
        assert expected and listed(again(TEXTS[-2]).ents) == approximately(expected)


def test_two_spans_of_one_extent_have_a_score_each(tmp_path):
    from hf_structured.formats.schemes import HOLDS

    model = randomised(make=tiny.span_model, labels=["O", "LOC", f"LOC{HOLDS}PER"], structure="nested")
    with torch.no_grad():
        model.classifier.bias += torch.tensor([0, 2, 5])
    nlp = pipeline_with(lookup.saved(model, tmp_path))
    doc = spacy.tokens.Doc(nlp.vocab).from_bytes(nlp("rome").to_bytes())
    outer, inner = hs.pipeline("span-classification", tmp_path)("rome")
    assert outer["score"] != inner["score"]
    assert [span._.score for span in doc.spans["sc"]] == [outer["score"], inner["score"]]
    assert doc.ents[0]._.score == outer["score"]
