"""A span model in the report, `audit` and `calibrate`, and with a type added."""

import itertools
import json

import pytest
import torch

import hf_structured as hs
from hf_structured.tasks import collator_for, task_named
from tests import tiny
from tests.cli.workspace import QUICK, base_model, write_json_lines

TASK = task_named("span-classification")
SETTINGS = QUICK | {"task": TASK.name, "max_steps": 60, "learning_rate": 1e-2, "per_device_train_batch_size": 16}


def only(rows, *types):
    return [row | {"spans": TASK.only_types(row["spans"], types)} for row in rows]


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """A model that knows only PER."""
    folder = tmp_path_factory.mktemp("people")
    file = write_json_lines(folder / "people.jsonl", only(tiny.span_rows(200), "PER"))
    hs.train(
        **SETTINGS, model_name_or_path=base_model(folder / "base", "bert"), train_file=file, output_dir=folder / "m"
    )
    return folder / "m"


@pytest.fixture(scope="module")
def both(people, tmp_path_factory):
    """The same, after a file that marks only LOC."""
    folder = tmp_path_factory.mktemp("both")
    file = write_json_lines(folder / "places.jsonl", only(tiny.span_rows(200, seed=1), "LOC"))
    files = {"train_file": file, "validation_split": 0.1, "output_dir": folder / "m"}
    assert hs.train(**SETTINGS, **files, model_name_or_path=people, annotated_types=["LOC"])["eval_f1"] > 0.85
    return folder / "m"


def test_a_type_is_added_around_and_inside_the_known_one(people, both, tmp_path):
    file = write_json_lines(tmp_path / "test.jsonl", tiny.span_rows(24, seed=2))
    before, after = (hs.evaluate(model, file)["labels"] for model in (people, both))
    assert before["LOC"]["f1"] == 0 and min(after["LOC"]["f1"], after["PER"]["f1"]) > 0.85
    old = hs.AutoStructuredModelForSpanClassification.from_pretrained(people)
    new = hs.AutoStructuredModelForSpanClassification.from_pretrained(people, id2label=tiny.SPAN_LABELS)
    batch = collator_for(old, tiny.tokenizer())([{"tokens": ["bob", "lee", "city"]}])
    shift = (new(**batch).logits[0, 0, :, 2] - old(**batch).logits[0, 0, :, 1]).tolist()
    assert shift == pytest.approx([shift[0]] * 3, abs=1e-4)  # every label starts lower where there are more
    assert torch.equal(new.crf.rules[::2, ::2], old.crf.rules)


def test_the_loss_sums_over_the_open_types():
    model, place = tiny.span_model(), {"start": 1, "end": 2, "label": "LOC"}
    collator, row = collator_for(model, tiny.tokenizer()), {"tokens": ["c", "rome"], "spans": [place]}

    def likelihoods(*rows):
        batch = {key: value for key, value in collator(rows).items() if key != "answers"}
        return (-model(**batch, objective=hs.GlobalLikelihood()).losses).exp().tolist()

    people = [{"start": 0, "end": end, "label": "PER"} for end in (2, 1)]
    wholes = [row | {"spans": [*some, place]} for n in range(3) for some in itertools.combinations(people, n)]
    each = likelihoods(*wholes)
    assert likelihoods(row | {"annotated_types": ["LOC"]}, wholes[1]) == pytest.approx([sum(each), each[1]], rel=1e-4)


def test_the_report_the_audit_and_a_threshold(both, tmp_path):
    lost = {"tokens": ["bob", "lee", "city"], "spans": [{"start": 0, "end": 3, "label": "LOC"}], "id": "x7"}
    answers = hs.predict(both, write_json_lines(tmp_path / "texts.jsonl", tiny.span_rows(12, seed=3)))
    rows = [{"tokens": row["tokens"], "spans": row["spans"]} for row in answers]
    file = write_json_lines(tmp_path / "dev.jsonl", [*rows, lost])
    counts = hs.evaluate(both, file, report=tmp_path / "page.html", train_file=file)
    assert counts["errors"] == {"missed": 0, "spurious": 1, "boundary": 0, "type": 0}
    assert counts["mentions"]["unseen"]["support"] == 0 and counts["precision_recall"][0]["recall"] == 1
    (record,) = json.loads(json.dumps(hs.audit(both, file)))
    assert (record["line"], record["id"], record["given"]) == (13, "x7", [])
    assert record["suggested"] == [{"text": "bob lee", "label": "PER", "start": 0, "end": 2}]
    after = hs.calibrate(both, file, tmp_path / "out", recall=1)["after"]
    assert hs.evaluate(tmp_path / "out", file)["f1"] == after["f1"] >= counts["f1"]
    assert hs.evaluate(tmp_path / "out", file, threshold=1)["recall"] == 0


@pytest.mark.slow
def test_folds_of_a_span_model(people, tmp_path):
    rows = [*only(tiny.span_rows(64), "PER"), {"tokens": ["b", "ann", "a", "b"], "spans": []}]
    assert hs.audit(people, write_json_lines(tmp_path / "train.jsonl", rows), folds=2)[0]["line"] == 65
