"""The spaCy component."""

import pickle
import shutil
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

import hf_structured as hs
from tests import lookup, tiny
from tests.serving.models import TEXTS, approximately, randomised, run_without

spacy = pytest.importorskip("spacy")

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
ENTRY = PROJECT["entry-points"]["spacy_factories"]["hf_structured"]
EntryPoint("hf_structured", ENTRY, "spacy_factories").load()  # as spaCy does, once the package is installed


def pipeline_with(model, **config):
    nlp = spacy.blank("xx")
    nlp.add_pipe("hf_structured", config={"model": str(model), **config})
    return nlp


def listed(spans):
    return [[span.label_, span.start, span.end, span._.score] for span in spans]


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return lookup.saved(lookup.tagger(), tmp_path_factory.mktemp("known"))


def test_it_tags_spacys_own_tokens_with_the_pipelines_scores(tagger):
    words = ["bob lee", "a", "rome.", "ann", "oslo", "city"]
    expected = hs.pipeline("ner", tagger[0])(words, is_split_into_words=True)
    for folder in tagger:
        nlp = pipeline_with(folder)
        doc = nlp(spacy.tokens.Doc(nlp.vocab, words))
        found = [[span.label_, span.text, span._.score] for span in doc.ents]
        assert found and found == approximately([[e["entity_group"], e["word"], e["score"]] for e in expected])


def test_a_doc_is_cut_into_sentences_as_its_text_would_be(tmp_path):
    folder = lookup.saved(randomised(row_size={"sentences": 1, "most_sentences": 1, "most_words": 50}), tmp_path)
    text, pipe = "Oslo city ann lee rome! Bob lee a rome b! Ann c d oslo", hs.pipeline("ner", folder)
    found = [span._.score for span in pipeline_with(folder)(text).ents]
    assert found == [entity["score"] for entity in pipe(text)]
    assert found != [entity["score"] for entity in pipe(text, split_sentences=False)]


def test_a_model_that_reads_characters_cuts_the_text_itself(tmp_path):
    folder, text = lookup.saved(randomised(word_splitting="characters"), tmp_path), "ab c da b cc a"
    doc = pipeline_with(folder)(text)
    entities = hs.pipeline("ner", folder)(text)
    wanted = [doc.char_span(e["start"], e["end"], e["entity_group"], alignment_mode="expand") for e in entities]
    assert wanted and list(doc.ents) == spacy.util.filter_spans(wanted)
    assert {span._.score for span in doc.ents} <= {entity["score"] for entity in entities}


def test_pipe_reads_many_docs_at_once(tagger, monkeypatch):
    nlp = pipeline_with(tagger[1])
    alone, model, sizes = (
        [listed(nlp(text).ents) for text in TEXTS[:10]],
        nlp.get_pipe("hf_structured")._load()[1].model,
        [],
    )
    scores = model.scores
    monkeypatch.setattr(model, "scores", lambda **inputs: sizes.append(len(inputs["input_ids"])) or scores(**inputs))
    assert [listed(doc.ents) for doc in nlp.pipe(TEXTS[:10])] == approximately(alone)
    assert sum(sizes) == 9
    sizes.clear()
    list(nlp.pipe([max(TEXTS[:10], key=len)] * 9))  # an export batches only texts of like length
    assert sizes == [9]


def test_white_space_is_no_word_and_a_blank_line_ends_an_entity(known):
    nlp = pipeline_with(known)
    assert [span.text for span in nlp(" a bob  lee\nb rome ").ents] == ["bob  lee", "rome"]
    assert nlp("bob\n\nlee").ents[0].text == "bob"
    assert nlp("").ents == nlp(" \n").ents == () and nlp("a b").has_annotation("ENT_IOB", require_complete=True)


@pytest.mark.parametrize(("overwrite", "first"), [(False, ("NAME", "lee")), (True, ("PER", "bob lee"))])
def test_earlier_entities_are_kept_unless_told_otherwise(known, overwrite, first):
    nlp = pipeline_with(known, overwrite_ents=overwrite)
    nlp.add_pipe("entity_ruler", first=True).add_patterns([{"label": "NAME", "pattern": "lee"}])
    assert [(span.label_, span.text) for span in nlp("bob lee a rome").ents] == [first, ("LOC", "rome")]


def test_options_plain_tags_and_evaluation(known, tmp_path):
    nlp = pipeline_with(known, options={"ignore_labels": ["LOC"]})
    gold = spacy.training.Example.from_dict(nlp.make_doc("ann a rome"), {"entities": ["U-PER", "O", "U-LOC"]})
    scores = nlp.evaluate([gold])
    assert (scores["ents_p"], scores["ents_r"]) == (1, 0.5)
    doc = pipeline_with(lookup.saved(lookup.tagger(["X", "NOUN"], {"ann": "NOUN"}), tmp_path))("ann b")
    assert [token.tag_ for token in doc] == ["NOUN", "X"] and doc[0]._.score > 0.9 and not doc.ents


@pytest.mark.parametrize("which", [0, 1], ids=["checkpoint", "export"])
def test_a_saved_pipeline_needs_the_original_no_more(tagger, which, tmp_path):
    nlp = pipeline_with(shutil.copytree(tagger[which], tmp_path / "model"))
    expected = listed(nlp(TEXTS[-2]).ents)
    nlp.to_disk(tmp_path / "nlp")
    shutil.rmtree(tmp_path / "model")
    loaded = spacy.load(tmp_path / "nlp")
    loaded.to_disk(tmp_path / "nlp")  # over the files that it reads
    for again in (loaded, spacy.load(tmp_path / "nlp"), pickle.loads(pickle.dumps(loaded))):
        assert expected and listed(again(TEXTS[-2]).ents) == expected


@pytest.mark.slow
def test_an_export_serves_two_processes_without_torch(tagger):
    code = f"""
import time, spacy, {ENTRY.partition(":")[0]}
nlp = spacy.blank("xx")
nlp.add_pipe("hf_structured", config={{"model": {str(tagger[1])!r}, "options": {{"threads": 2}}}})
def found(docs): return [[(span.text, round(span._.score, 2)) for span in doc.ents] for doc in docs]
alone = found(nlp.pipe({TEXTS!r}))
time.sleep(2)  # until the session's threads are asleep
assert any(alone) and alone == found(nlp.pipe({TEXTS!r}, n_process=2, batch_size=4))
"""
    run_without(["torch", "transformers"], code, timeout=120)


def test_mistakes_are_named(known, tmp_path):
    with pytest.raises(ValueError, match="labels no tokens"):
        pipeline_with(lookup.saved(tiny.classifier(), tmp_path))("ann")
    with pytest.raises(FileNotFoundError, match="no model folder"):
        pipeline_with(tmp_path / "typo")("ann")
    with pytest.raises(ValueError, match="takes no top_k"):
        pipeline_with(known, options={"top_k": 2})
