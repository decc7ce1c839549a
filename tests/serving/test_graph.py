"""The exported graph, run by ONNX Runtime alone."""

import itertools

import numpy as np
import pytest
import torch

import hf_structured as hs
from hf_structured.formats.schemes import illegal_positions, label_inventory
from tests import lookup, tiny
from tests.serving.models import approximately, random_batch, randomised, readme_output, session_of

Tagger = hs.AutoStructuredModelForTokenClassification


@torch.no_grad()
def assert_same_answers(session, model, batch):
    tags, scores = session.run(None, batch)
    inputs = {name: torch.from_numpy(array) for name, array in batch.items()}
    assert tags.tolist() == model.decode(**inputs).tolist()
    marginals = model.chain(model(**inputs).logits, inputs["word_mask"]).marginals().numpy()
    np.testing.assert_allclose(scores, np.take_along_axis(marginals, tags.clip(0)[..., None], 2)[..., 0], atol=1e-4)


def test_the_files_and_the_signature(tagger):
    import onnx

    folder, session = tagger[1], session_of(tagger[1])
    names = {"model.onnx", "scores.onnx", "tokenizer.json", "config.json", "README.md"}
    assert {file.name for file in folder.iterdir()} == names
    values = [(value.name, value.type, value.shape) for value in (*session.get_inputs(), *session.get_outputs())]
    kinds = {**dict.fromkeys(["input_ids", "attention_mask", "word_mask", "tags"], "int64"), "tag_scores": "float"}
    assert values == [(name, f"tensor({kind})", ["batch", "length"]) for name, kind in kinds.items()]
    content = (folder / "model.onnx").read_bytes()
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""] and not model.functions
    assert not any(tensor.external_data for tensor in model.graph.initializer)
    assert b"site-packages" not in content + (folder / "scores.onnx").read_bytes()


@pytest.mark.parametrize("lengths", [[1], [16, 2, 9], [17], [50, 5, 16, 17, 26, 27], [300, 3], range(10, 45)], ids=str)
def test_any_batch_and_length_give_what_the_model_decodes(tagger, lengths):
    assert_same_answers(session_of(tagger[1]), Tagger.from_pretrained(tagger[0]), random_batch(lengths))


def test_left_padding_and_a_row_without_words(tagger):
    batch = {name: array[:, ::-1].copy() for name, array in random_batch([40, 23, 6]).items()}
    batch["word_mask"][2] = 0
    assert_same_answers(session_of(tagger[1]), Tagger.from_pretrained(tagger[0]), batch)


def test_tags_and_scores_against_enumeration(tagger):
    model, batch = Tagger.from_pretrained(tagger[0]), random_batch([4])
    batch["word_mask"][:] = 1
    with torch.no_grad():
        emissions = model(torch.from_numpy(batch["input_ids"])).logits[0].double()
    weights = {}
    for path in itertools.product(range(5), repeat=4):
        if not illegal_positions([tiny.TAGS[tag] for tag in path], "IOB2"):
            moves = (
                model.crf.start[path[0]] + model.crf.transitions[path[:-1], path[1:]].sum() + model.crf.end[path[-1]]
            )
            weights[path] = (emissions[range(4), path].sum() + moves).exp().item()
    best, total = max(weights, key=weights.get), sum(weights.values())
    expected = [sum(weight for path, weight in weights.items() if path[t] == best[t]) / total for t in range(4)]
    assert [output[0].tolist() for output in session_of(tagger[1]).run(None, batch)] == approximately(
        [[*best], expected]
    )


def test_the_readme_serves_it_with_the_runtime_and_the_tokenizer_alone(tagger):
    words = hs.pipeline("ner", tagger[0])("Ada Lovelace visited Paris .", aggregation_strategy="none")
    expected = [[word["word"], word["entity"], word["score"]] for word in words]
    assert readme_output(tagger[1]) == approximately(expected, 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "scheme", "labels"),
    [
        ("roberta", "IOBES", ["B-X", "E-X"]),  # a row with an odd number of words has no legal path
        ("distilbert", "plain", ["NOUN", "VERB", "ADJ"]),
        ("modernbert", "BILOU", label_inventory("XY", "BILOU")),
    ],
)
def test_other_backbones_and_schemes(kind, scheme, labels, tmp_path):
    model = randomised(kind, labels=labels, scheme=scheme)
    hs.export(lookup.saved(model, tmp_path / "source"), tmp_path / "export")
    for lengths in ([1], [150, 5, 64, 63, 30, 31]):
        assert_same_answers(session_of(tmp_path / "export"), model, random_batch(lengths))
