import math
import random

import pytest

import hf_structured as hs
from hf_structured.formats.schemes import label_inventory
from hf_structured.tasks import TASKS
from hf_structured.tasks.counts import figures

WNUT17_F1 = {
    "arcada": 39.98,
    "drexel_cci": 26.30,
    "flytxt": 38.35,
    "mic-cis.txt": 37.06,
    "sjtu_adapt.txt": 40.42,
    "spinningbytes.txt": 40.78,
    "uh_ritual": 41.86,
}


def tagging_scores(*arguments):
    return hs.TaggingMetric()._compute(*arguments)


def label_scores(*arguments):
    return TASKS["token-classification"].score(*arguments)["labels"]


def class_scores(*arguments):
    return figures(TASKS["text-classification"].score(*arguments))


def text_scores(*arguments):
    return figures(TASKS["seq2seq"].score(*arguments))


def noisy_tags(labels, seed):
    rng = random.Random(seed)
    gold = [rng.choices(labels, k=rng.randint(1, 12)) for _ in range(60)]
    return [[tag if rng.random() < 0.8 else rng.choice(labels) for tag in tags] for tags in gold], gold


@pytest.mark.parametrize("scheme", ["IOB1", "IOB2", "IOBES", "IO"])
def test_tagging_scores_equal_seqeval_on_illegal_tags_too(scheme):
    from seqeval import metrics

    predicted, gold = noisy_tags(label_inventory(["PER", "creative-work"], scheme), seed=1)
    assert tagging_scores(predicted, gold, scheme) == pytest.approx(
        {name: getattr(metrics, f"{name}_score")(gold, predicted) for name in ("f1", "precision", "recall", "accuracy")}
    )
    report, table = (
        metrics.classification_report(gold, predicted, output_dict=True),
        label_scores(predicted, gold, scheme),
    )
    assert list(table) == ["PER", "creative-work"]
    for label, row in table.items():
        assert list(row.values()) == pytest.approx(
            [report[label][k] for k in ("precision", "recall", "f1-score", "support")]
        )


@pytest.mark.parametrize(("system", "f1"), WNUT17_F1.items())
def test_official_wnut17_scores(corpora, system, f1):
    def last_column(name):
        lines = (corpora / "wnut17" / name).read_text(encoding="utf-8").strip().split("\n")
        return [line.split()[-1] if line.strip() else "O" for line in lines]

    scores = tagging_scores([last_column(f"submissions/{system}")], [last_column("emerging.test.annotated")], "IOB2")
    assert round(100 * scores["f1"], 2) == f1


def test_plain_tags_and_classes():
    predicted, gold = ["a", "a", "b", "d"], ["a", "b", "b", "c"]
    assert tagging_scores([predicted], [gold], "plain") == {"accuracy": 0.5}
    assert label_scores([predicted], [gold], "plain")["b"] == {"precision": 1, "recall": 0.5, "f1": 2 / 3, "support": 2}
    assert class_scores(predicted, gold) == pytest.approx({"accuracy": 0.5, "f1": (2 / 3 + 2 / 3 + 0 + 0) / 4})


def test_no_entities_scores_zero():
    assert tagging_scores([["O"]], [["O"]], "IOB2") == {"precision": 0, "recall": 0, "f1": 0, "accuracy": 1}


def test_text_scores_with_varying_numbers_of_references():
    scores = text_scores(["a b c d e", "f g h i"], [["a b c d x"], ["z z z z z z z", "f  g h i"]])
    # Matched n-grams, by hand: 8 of 9, 6 of 7, 4 of 5, 2 of 3; the closest lengths sum to 9, so no brevity penalty.
    assert scores["bleu"] == pytest.approx(100 * math.prod([8 / 9, 6 / 7, 4 / 5, 2 / 3]) ** 0.25)
    assert scores["edit_rate"] == 1 / 9
    assert scores["exact_match"] == 0.5
    assert scores["chrf"] == text_scores(["a b c d e", "f g h i"], [["a b c d x"], ["f g h i"]])["chrf"] < 100


def test_a_missing_reference_is_not_an_empty_one():
    # An empty reference would be the closest in length, and lift the brevity penalty.
    scores = text_scores(["a b c d", "e f g h"], [["a b c d " + "x " * 8], ["e f g h", "e f g h"]])
    assert scores["bleu"] == pytest.approx(100 * math.exp(1 - 16 / 8))


@pytest.mark.parametrize(
    ("score", "arguments", "message"),
    [
        (tagging_scores, ([["O"]], [["O", "O"]], "IOB2"), "Row 1 has 1 predicted tags for 2"),
        (tagging_scores, (["O"], ["O"], "IOB2"), "Row 1 is a string"),
        (class_scores, (["a"], []), "1 predictions for 0"),
        (text_scores, (["a"], ["a"]), "list of one or more references"),
        (text_scores, ([], []), "nothing to score"),
    ],
)
def test_misaligned_input_is_refused(score, arguments, message):
    with pytest.raises(ValueError, match=message):
        score(*arguments)


def test_metric_classes_gather_batches():
    import evaluate

    from hf_structured.tasks.metrics import ClassMetric, TaggingMetric, TextMetric

    predicted, gold = noisy_tags(label_inventory(["PER"], "IOBES"), seed=2)
    metric = TaggingMetric()
    assert isinstance(metric, evaluate.Metric)
    metric.add_batch(predictions=predicted[:9], references=gold[:9])
    metric.add_batch(predictions=predicted[9:], references=gold[9:])
    assert metric.compute() == tagging_scores(predicted, gold, "IOBES")
    assert set(metric.compute(predictions=predicted, references=gold, scheme="plain")) == {"accuracy"}

    texts, expected = ["a b c d", "e"], text_scores(["a b c d", "e"], [["a b c d"], ["f"]])
    assert TextMetric().compute(predictions=texts, references=[["a b c d"], ["f"]]) == expected
    assert TextMetric().compute(predictions=texts, references=["a b c d", "f"]) == expected
    assert ClassMetric().compute(predictions=["a", "b"], references=["a", "a"])["accuracy"] == 0.5
