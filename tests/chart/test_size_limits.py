"""Too many labels, or too large a chart, is refused before any work."""

import json

import pytest

import hf_structured as hs
from tests import lookup, tiny

LABELS = ["O", *(f"T{number}" for number in range(200))]


def row(words):
    return {"tokens": ["a"] * words, "spans": [{"start": 0, "end": 1, "label": "T0"}]}


@pytest.mark.parametrize(
    ("task", "tag", "message"),
    [
        ("ner", "B-T{}", "may have 4,096 tags, not 20,001"),
        ("ner", "T{}", "may have 4,096 tags, not 10,000"),
        ("nested-ner", "B-T{}", "may have 2,048 labels, not 10,001"),
    ],
)
def test_ten_thousand_types_are_refused(task, tag, message, tmp_path):
    rows = ({"tokens": ["a", "b"], "tags": [tag.format(n), tag.format(n)]} for n in range(10_000))
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    start = lookup.saved(tiny.tagger(), tmp_path / "start")
    with pytest.raises(ValueError, match=message):
        hs.inspect(task=task, model_name_or_path=start, train_file=str(file))


def test_a_model_with_too_many_labels_is_not_built():
    for build, count in ((tiny.tagger, 4097), (tiny.span_model, 2049)):
        with pytest.raises(ValueError, match=f"not {count:,}"):
            build(labels=[f"T{number}" for number in range(count)])


@pytest.mark.parametrize(("words", "width", "most"), [(250, None, 5), (2500, 16, 7)])
def test_a_batch_of_large_charts_is_refused_with_the_size_that_fits(words, width, most, tmp_path):
    def trainer(size):
        model, args = tiny.span_model(labels=LABELS, max_width=width), {"per_device_train_batch_size": size}
        rows = [row(3), *[row(words)] * 7]
        return hs.StructuredTrainer(
            model, tiny.arguments(tmp_path, **args), train_dataset=rows, processing_class=tiny.tokenizer()
        )

    with pytest.raises(ValueError, match=f"Row 1: A batch of 8 rows .* to {most} or less"):
        trainer(8)
    trainer(most)


def test_a_taggers_batch_with_too_many_transitions_is_refused_with_the_size_that_fits(tmp_path):
    model, rows = tiny.tagger(labels=[f"T{number}" for number in range(3000)]), [{"tokens": ["a"], "tags": ["T1"]}] * 32

    def trainer(size):
        args = tiny.arguments(tmp_path, per_device_train_batch_size=size)
        return hs.StructuredTrainer(model, args, train_dataset=rows, processing_class=tiny.tokenizer())

    with pytest.raises(ValueError, match=r"A batch of 32 rows with 3,000 tags .* to 15 or less"):
        trainer(32)
    trainer(15)


def test_a_text_with_too_large_a_chart_is_refused():
    pipe = hs.pipeline("span-classification", tiny.span_model(labels=LABELS, max_width=16), tiny.tokenizer())
    with pytest.raises(ValueError, match=r"Input 1: The text has 20,000 words.*Split it, or lower max_width"):
        pipe(["a", "a " * 20_000])


def test_a_large_chart_is_scored_alone(monkeypatch):
    pipe = hs.pipeline("span-classification", tiny.span_model(), tiny.tokenizer())
    texts, shapes, scores = ["ann", "bob lee " * 5, "rome city", ""], [], pipe.model.scores
    together = [[(e["start"], e["end"]) for e in row] for row in pipe(texts, threshold=0.02)]
    monkeypatch.setattr("hf_structured.tasks.spans.pipeline.MAX_SCORES", 1000)
    pipe.model.scores = lambda **arrays: shapes.append(arrays["input_ids"].shape) or scores(**arrays)
    assert [[(e["start"], e["end"]) for e in row] for row in pipe(texts, threshold=0.02)] == together
    assert any(together) and shapes == [(1, 11), (2, 3)]


def test_a_long_text_with_many_tags_is_refused():
    pipe = hs.pipeline("ner", tiny.tagger(labels=[f"T{number}" for number in range(1000)]), tiny.tokenizer())
    with pytest.raises(ValueError, match="100,001 words, and with 1,000 tags the limit is 100,000"):
        pipe("a " * 100_001)
