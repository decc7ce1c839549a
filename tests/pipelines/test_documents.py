"""A long text is read as the training rows were, and a row is read between its neighbours."""

import json

import datasets
import pytest

import hf_structured as hs
from hf_structured.formats.corpus import Corpus
from hf_structured.formats.text.words import split_text
from hf_structured.tasks.words.documents import measure_rows, pieces, with_neighbours
from tests import tiny
from tests.runs import trained, trainer_for

SENTENCES = [{"tokens": ["So", *row["tokens"], "!"], "tags": ["O", *row["tags"], "O"]} for row in tiny.tagged_rows(24)]
DOCUMENTS = [row | {"document": str(index // 4)} for index, row in enumerate(SENTENCES)]


def pipeline_of(model):
    return hs.pipeline("token-classification", model=model, tokenizer=tiny.tokenizer())


def words_read(model):
    """Fills with the rows that the backbone reads, as text."""
    seen, tokenizer = [], tiny.tokenizer()

    def note(_, args):
        seen.extend(tokenizer.decode([i for i in ids if i > 1]) for ids in args[0].tolist())

    model.get_input_embeddings().register_forward_pre_hook(note)
    return seen


def test_joined_sentences_get_the_emissions_of_single_ones(tmp_path):
    pipe = pipeline_of(trained(tmp_path, rows=SENTENCES).model)
    texts = [" ".join(row["tokens"]) for row in SENTENCES]

    def emissions(text, **options):
        return pipe.forward([pipe.preprocess(text, **options)])[0].emissions.ravel().tolist()

    singly = [score for text in texts for score in emissions(text)]
    assert emissions(" ".join(texts)) == pytest.approx(singly, abs=1e-5)
    assert emissions(" ".join(texts), split_sentences=False) != pytest.approx(singly, abs=1e-3)
    pipe.model.options["row_size"] = None  # as in a tagger that was trained elsewhere
    assert emissions(" ".join(texts)) != pytest.approx(singly, abs=1e-3)
    assert emissions(" ".join(texts), split_sentences=True) == pytest.approx(singly, abs=1e-5)
    both = [" ".join(texts), " ".join(texts[:3])]
    for found, text in zip(pipe(both, split_sentences=True), both, strict=True):
        assert [e["word"] for e in found] == [e["word"] for e in pipe(text, split_sentences=True)]


@pytest.mark.parametrize(
    ("row", "text", "expected"),
    [
        ("One two three four .", "Dr. Lee came. He left.", ["Dr. Lee came.", "He left."]),
        ("It is . So it is . Yes .", "Go on. He left.", ["Go on. He left."]),
        ("It is . So it is .", "Go on. He left. We ran. It fell. Ok.", ["Go on. He left.", "We ran. It fell.", "Ok."]),
        ("play a song", "play jazz\nbook a table\n\nrate it", ["play jazz", "book a table", "rate it"]),
        ("One two three four .", "We ran\nhome. He left.", ["We ran\nhome.", "He left."]),
        ("One two three four .", '"We ran. He left. It fell."', ['"We ran.', "He left.", 'It fell."']),
        ("One two three four .", "😀 Go. Él se fue.", ["😀 Go.", "Él se fue."]),
    ],
)
def test_a_text_is_cut_as_the_rows_were(row, text, expected):
    words = split_text(text)
    ranges = pieces(words, measure_rows([{"tokens": row.split()}]))
    assert [text[words.offsets[first][0] : words.offsets[end - 1][1]] for first, end in ranges] == expected


@pytest.mark.parametrize("container", [list, datasets.Dataset.from_list])
def test_training_reads_neighbours_within_a_document(tmp_path, container):
    texts = [("a b c", "x"), ("ann", "x"), ("d rome d", "x"), ("bob", "y")]
    rows = [{"tokens": t.split(), "tags": ["O"] * len(t.split()), "document": d} for t, d in texts]
    trainer = trainer_for(tmp_path, model=tiny.tagger(context_words=2), rows=container(rows), max_steps=1)
    seen = words_read(trainer.model)
    expected = ["a b c ann d", "b c ann d rome", "c ann d rome d", "bob"]
    trainer.train()
    assert sorted(seen) == sorted(expected)
    assert (trainer.predict(container(rows)).predictions != -100).sum(1).tolist() == [3, 1, 3, 1]
    assert seen[-4:] == expected


def test_rows_that_were_apart_do_not_become_neighbours():
    rows = [{"tokens": [word], "document": "1" if word < "f" else "2"} for word in "abcdefg"]
    kept = with_neighbours(Corpus(rows, [*range(7)]).subset([0, 1, 3, 4, 5, 6]).rows, 9)
    assert ["".join(row["words_before"]) for row in kept] == ["", "a", "", "d", "", "f"]


def test_context_is_on_where_there_are_documents(tmp_path):
    def chosen(rows, **options):
        return trainer_for(tmp_path, model=tiny.tagger(**options), rows=rows).head.options["context_words"]

    assert (chosen(DOCUMENTS), chosen(SENTENCES), chosen(DOCUMENTS, context_words=0)) == (32, None, 0)
    one_document = [row | {"document": "1"} for row in SENTENCES]
    tokenized = [row | {"input_ids": [4], "labels": [0]} for row in DOCUMENTS]
    shuffled = [*DOCUMENTS[:2], *DOCUMENTS[2::3], *DOCUMENTS[3::3], *DOCUMENTS[4::3]]
    assert [chosen(rows) for rows in (one_document, tokenized, shuffled)] == [None] * 3
    with pytest.raises(ValueError, match="context_words must be"):
        tiny.tagger(context_words=-1)


def test_prediction_reads_what_training_did(tmp_path):
    trainer = trained(tmp_path, model=tiny.tagger(context_words=3), rows=DOCUMENTS)
    in_training = words_read(trainer.model)
    scores = trainer.evaluate(DOCUMENTS)
    expected = list(in_training)
    in_training.clear()
    pipeline_of(trainer.model)(" ".join(word for row in DOCUMENTS[:4] for word in row["tokens"]))
    assert sorted(in_training) == sorted(expected[:4])

    trainer.save_model()
    (file := tmp_path / "dev.jsonl").write_text("\n".join(map(json.dumps, DOCUMENTS)))
    assert hs.evaluate(tmp_path, file)["accuracy"] == pytest.approx(scores["eval_accuracy"])
    found = [record["tag_scores"] for record in hs.predict(tmp_path, file)]
    file.write_text("\n".join(map(json.dumps, SENTENCES)))
    assert found != [record["tag_scores"] for record in hs.predict(tmp_path, file)]
