"""A span model's export: its scores come from the graph, and its chart is decoded outside."""

import numpy as np
import pytest
import torch

import hf_structured as hs
from tests import lookup, tiny
from tests.commands import written
from tests.serving.models import TEXTS, approximately, random_batch, randomised, readme_output, run_without, session_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[{"structure": "nested", "max_width": 3}, {"structure": "tree"}], ids=str)
def spans(request, tmp_path_factory):
    """The model, with a window of 16 tokens, its folder and its export."""
    model, folder = randomised(make=tiny.span_model, window=16, **request.param), tmp_path_factory.mktemp("spans")
    torch.nn.init.normal_(model.span_scorer.label_vectors, std=10)
    hs.export(lookup.saved(model, folder / "source"), folder / "export")
    return model, folder / "source", folder / "export"


@pytest.mark.parametrize("lengths", [[1], [16, 2, 9], [50, 5, 17]], ids=str)
def test_the_graph_gives_the_heads_scores(spans, lengths):
    batch = random_batch(lengths)
    batch["word_mask"][0, 0] = 1
    expected = spans[0](**{name: torch.from_numpy(array) for name, array in batch.items()}).logits.detach()
    (found,) = session_of(spans[2]).run(None, batch)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_pipeline_and_the_readme_find_the_models_spans(spans):
    model, export = (hs.pipeline("span-classification", folder) for folder in spans[1:])
    assert export(TEXTS) == approximately(model(TEXTS), 1e-3)
    words = ["Ada", "Lovelace", "visited", "Paris", "."]
    found = model(words, is_split_into_words=True, top_k=1)[0]["entities"]
    expected = sorted((entity["entity_group"], entity["word"]) for entity in found)
    lines = [(label, " ".join(words[int(start) : int(end)])) for label, start, end in readme_output(spans[2])]
    assert len(expected) > 1 and sorted(lines) == expected


def test_predict_needs_no_torch(spans, tmp_path):
    texts = written(tmp_path / "texts.txt", "\n".join(TEXTS[:9]))
    code = f"import hf_structured as hs; print(hs.predict({str(spans[2])!r}, {str(texts)!r}))"
    assert eval(run_without(["torch", "transformers"], code)) == approximately(hs.predict(spans[1], texts), 1e-3)


def test_spacy_gets_nested_spans_with_their_scores(spans):
    from tests.serving.test_spacy import pipeline_with

    text = "bob lee a rome ann oslo city b"
    doc, found = pipeline_with(spans[2])(text), hs.pipeline("span-classification", spans[1])(text)
    entities = found["entities"] if isinstance(found, dict) else found
    expected = [[entity[key] for key in ("entity_group", "start", "end", "score")] for entity in entities]
    group = doc.spans["sc"]
    assert [[span.label_, span.start_char, span.end_char, span._.score] for span in group] == approximately(expected)
    assert group.has_overlap and group.attrs["scores"] == [span._.score for span in group]
    outermost = [
        span for span in group if not any(o.start <= span.start and span.end <= o.end and o != span for o in group)
    ]
    assert list(doc.ents) == ([] if isinstance(found, dict) else outermost)
