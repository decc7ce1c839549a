"""A span model reads a row between its neighbours, and a long text in pieces like its training rows."""

import itertools
import json
import math
from pathlib import Path

import pytest
import torch

import hf_structured as hs
from hf_structured.formats.schemes import Span
from tests import tiny
from tests.pipelines.test_documents import words_read
from tests.runs import trainer_for


def as_sentence(row):
    spans = [span | {"start": span["start"] + 1, "end": span["end"] + 1} for span in row["spans"]]
    return {"tokens": ["So", *row["tokens"], "!"], "spans": spans}


SENTENCES = [as_sentence(row) for row in tiny.span_rows(60)]
DOCUMENTS = [row | {"document": str(index // 4)} for index, row in enumerate(SENTENCES)]
TEXTS = [" ".join(row["tokens"]) for row in SENTENCES]
RELEASED = Path(__file__).parents[1] / "release" / "format_2" / "nested"
ONE_SENTENCE = {"sentences": 1, "most_sentences": 1, "most_words": 30}


def lively(**options):
    """A model that finds spans without training."""
    model = tiny.span_model(**options)
    torch.nn.init.normal_(model.span_scorer.label_vectors, std=4)
    torch.nn.init.normal_(model.crf.rules)
    return model


def pipeline_of(model):
    return hs.pipeline("span-classification", model, tiny.tokenizer())


def found(entities):
    return {(entity["entity_group"], entity["start"], entity["end"]): entity["score"] for entity in entities}


def found_singly(results, texts):
    """With the offsets of the texts joined by spaces."""
    spans, offset = {}, 0
    for entities, text in zip(results, texts, strict=True):
        spans |= {(kind, offset + start, offset + end): p for (kind, start, end), p in found(entities).items()}
        offset += len(text) + 1
    assert spans
    return pytest.approx(spans, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"threshold": 0.3}])
@pytest.mark.parametrize("max_width", [None, 3])
def test_a_long_text_gets_the_spans_of_its_sentences(max_width, options):
    pipe, text = pipeline_of(lively(row_size=ONE_SENTENCE, max_width=max_width)), " ".join(TEXTS)
    assert len(text.split()) > 256
    assert found(pipe(text, **options)) == found_singly(pipe(TEXTS, **options), TEXTS)


def test_a_model_with_no_row_size_cuts_only_if_asked():
    pipe, texts = pipeline_of(lively()), TEXTS[:3]
    singly = found_singly(pipe(texts), texts)
    assert found(pipe(" ".join(texts), split_sentences=True)) == singly
    assert found(pipe(" ".join(texts))) == found(pipe(" ".join(texts), split_sentences=False)) != singly
    with pytest.raises(ValueError, match="the limit is 256"):
        pipe(" ".join(TEXTS))


def test_a_text_is_one_tree_unless_it_is_asked_to_be_cut():
    pipe, texts = pipeline_of(lively(structure="tree", roots=["LOC"], row_size=ONE_SENTENCE)), TEXTS[:3]
    text, trees = " ".join(texts), pipe(texts)
    assert [key for key in found(pipe(text)["entities"]) if key[0] == "LOC"] == [("LOC", 0, len(text))]
    forest = pipe(text, split_sentences=True)
    assert found(forest["entities"]) == found_singly([tree["entities"] for tree in trees], texts)
    assert forest["tree"] == f"(ROOT {' '.join(tree['tree'] for tree in trees)})"
    assert math.log(forest["score"]) == pytest.approx(sum(math.log(tree["score"]) for tree in trees), abs=1e-3)


def test_the_best_outputs_of_a_cut_text_combine_those_of_its_pieces():
    pipe, texts = pipeline_of(lively()), TEXTS[:3]
    each = [[output["score"] for output in outputs] for outputs in pipe(texts, top_k=6)]
    expected = sorted(map(math.prod, itertools.product(*each)), reverse=True)[:6]
    outputs = pipe(" ".join(texts), top_k=6, split_sentences=True)
    assert [output["score"] for output in outputs] == pytest.approx(expected, rel=1e-3)
    assert len({frozenset(found(output["entities"])) for output in outputs}) == 6


def test_a_set_of_spans_is_scored_across_pieces():
    pipe = pipeline_of(lively())
    text = pipe.preprocess(" ".join(TEXTS[:3]), split_sentences=True)
    [(_, (_, posterior))] = pipe.outputs([text])
    [(spans, score)] = posterior.best()
    assert posterior.set_score(spans) == pytest.approx(score, abs=1e-3)
    across = Span("PER", text.ranges[1][0] - 1, text.ranges[1][0] + 1)
    assert (posterior.set_score([across]), posterior.span_probabilities([across])) == (-math.inf, {across: 0})


def test_training_reads_neighbours_and_learns_the_row_alone(tmp_path):
    texts = [("a b c", "x"), ("ann", "x"), ("d rome d", "x"), ("bob", "y")]
    spans = [{"start": 0, "end": 1, "label": "PER"}]
    rows = [{"tokens": text.split(), "spans": spans, "document": name} for text, name in texts]
    trainer = trainer_for(tmp_path, model=tiny.span_model(context_words=2), rows=rows, max_steps=1)
    seen = words_read(trainer.model)
    trainer.train()
    assert sorted(seen) == ["a b c ann d", "b c ann d rome", "bob", "c ann d rome d"]
    assert (trainer.predict(rows).predictions != -100).sum(1).tolist() == [6, 1, 6, 1]


def test_prediction_reads_what_training_did(tmp_path):
    trainer = trainer_for(tmp_path, model=lively(), rows=DOCUMENTS)
    assert trainer.head.options["context_words"] == 32
    assert trainer.head.options["row_size"]["sentences"] == 1
    seen = words_read(trainer.model)
    scores = trainer.evaluate(DOCUMENTS[:4])
    in_training = sorted(seen)
    seen.clear()
    pipeline_of(trainer.model)(" ".join(TEXTS[:4]))
    assert sorted(seen) == in_training

    def predicted(rows, **options):
        file.write_text("\n".join(map(json.dumps, rows)))
        return [record["entities"] for record in hs.predict(tmp_path, file, **options)]

    trainer.save_model()
    file = tmp_path / "dev.jsonl"
    assert predicted(SENTENCES[:4]) != (in_context := predicted(DOCUMENTS[:4]))
    assert hs.evaluate(tmp_path, file)["f1"] == pytest.approx(scores["eval_f1"])
    whole = [{"text": " ".join(TEXTS[:4])}]
    assert found(predicted(whole)[0]) == found_singly(in_context, TEXTS[:4])
    assert found(predicted(whole, split_sentences=False)[0]) != found_singly(in_context, TEXTS[:4])


def test_a_model_of_format_2_trains_on_without_context(tmp_path):
    model = hs.AutoStructuredModelForSpanClassification.from_pretrained(RELEASED)
    rows = [row | {"spans": []} for row in DOCUMENTS]
    options = trainer_for(tmp_path, model=model, rows=rows).head.options
    assert options["context_words"] == 0


@pytest.mark.slow
def test_an_export_reads_a_document_as_its_model_does(tmp_path):
    pytest.importorskip("onnxruntime")
    pipe, text = pipeline_of(lively(row_size=ONE_SENTENCE, context_words=3)), " ".join(TEXTS)
    pipe.save_pretrained(tmp_path / "model")
    hs.export(tmp_path / "model", tmp_path / "export")
    expected = found(pipe(text))
    assert expected
    assert found(hs.pipeline("span-classification", tmp_path / "export")(text)) == pytest.approx(expected, abs=1e-3)
