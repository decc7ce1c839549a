"""The span task from its grammar to its commands."""

import json
import random
from itertools import product

import nltk
import pytest
import torch

import hf_structured as hs
from hf_structured.formats.schemes import Span
from hf_structured.formats.trees import as_records
from hf_structured.tasks import TASKS, collator_for
from hf_structured.tasks.spans.grammar import grammar_of
from tests import tiny
from tests.chart.charts import enumerate_chart
from tests.cli.workspace import QUICK, base_model, write_json_lines
from tests.hub.common import scrambled, warnings_logged

TASK = TASKS["span-classification"]
TOP = ["O", "IN:ASK", "IN:GO", "SL:TO", "SL:TO ⊃ IN:ASK"]
PENN = ["O", "NP", "NP ⊃ NP", "ROOT ⊃ S", "VP"]


def spans(*triples):
    return [Span(*triple) for triple in triples]


def pipe_of(**options):
    return hs.pipeline("span-classification", scrambled(tiny.span_model(**options)), tiny.tokenizer())


@pytest.mark.parametrize(
    ("labels", "options", "gold", "lost"),
    [
        (tiny.SPAN_LABELS, {"max_width": 2}, [("LOC", 0, 3), ("PER", 0, 2)], {"too_wide": ("LOC", 0, 3)}),
        (tiny.SPAN_LABELS, {}, [("LOC", 0, 2), ("PER", 1, 3), ("PER", 2, 3)], {"crossing": ("PER", 1, 3)}),
        (tiny.SPAN_LABELS, {"structure": "flat"}, [("LOC", 0, 2), ("PER", 1, 2)], {"inner": ("PER", 1, 2)}),
        (tiny.SPAN_LABELS, {}, [("LOC", 0, 2), ("PER", 0, 2)], {"unlabelled": ("PER", 0, 2)}),
        (["O", "A ⊃ B"], {}, [("B", 0, 2), ("A", 0, 2)], {}),
        (TOP, {"structure": "tree"}, [("IN:GO", 0, 4), ("IN:ASK", 1, 2)], {"forbidden": ("IN:ASK", 1, 2)}),
        (TOP, {"structure": "tree"}, [("IN:GO", 0, 4), ("SL:TO", 1, 3), ("IN:ASK", 1, 3), ("SL:TO", 2, 3)], {}),
    ],
)
def test_what_a_chart_cannot_hold_is_named(labels, options, gold, lost):
    grammar = grammar_of(labels, options)
    fit = grammar.fit(spans(*gold), 4)
    assert dict(fit.lost) == lost
    assert sorted(grammar.unlisted(grammar.listed(fit.labels, 4))) == sorted(set(gold) - set(lost.values()))


@pytest.mark.parametrize("max_width", [None, 1, 2, 5])
def test_a_list_of_labels_tells_its_number_of_words(max_width):
    grammar = grammar_of(tiny.SPAN_LABELS, {"max_width": max_width})
    for words in range(1, 40):
        assert grammar.unlisted(grammar.listed({(words - 1, words): 2}, words)) == [("PER", words - 1, words)]


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "modernbert", "deberta-v2", "t5"])
def test_a_rows_scores_do_not_depend_on_its_batch(kind):
    model, rows = scrambled(tiny.span_model(kind, max_width=3)), tiny.span_rows(4)
    collate = collator_for(model, tiny.tokenizer())
    batch = collate([{"tokens": row["tokens"]} for row in rows])
    for row, scores, ids in zip(rows, model(**batch).logits, model.decode(**batch), strict=True):
        alone = model(**collate([{"tokens": row["tokens"]}])).logits[0]
        torch.testing.assert_close(scores[: len(alone), : alone.shape[1]], alone, rtol=1e-4, atol=1e-4)
        assert all(0 < span["end"] - span["start"] <= 3 for span in TASK.answer(model, None, ids[ids >= 0].tolist()))


@pytest.mark.parametrize("options", [{}, {"structure": "flat"}, {"structure": "tree", "labels": TOP[:4]}])
def test_the_pipelines_probabilities_are_those_of_all_outputs(options):
    pipe, text = pipe_of(**options), "ann  rome c"
    model, batch = pipe.model, pipe.collator([{"tokens": text.split()}])
    [(outputs, scores)] = enumerate_chart(model.chart(model(**batch).logits, torch.tensor([3])))
    chances, places = scores.softmax(0), [(0, 3), (5, 9), (10, 11)]
    best = pipe(text, top_k=3)
    assert [one["score"] for one in best] == pytest.approx(chances.topk(3)[0].tolist(), abs=1e-5)
    assert pipe(text) == (best[0] if options.get("structure") == "tree" else best[0]["entities"])
    for entity in (entity for one in best for entity in one["entities"]):
        first, last = (
            [place[side] for place in places].index(entity[key]) for side, key in enumerate(("start", "end"))
        )
        held = outputs[:, first, last - first] == model.labels.index(entity["entity_group"])
        assert entity["score"] == pytest.approx(chances[held].sum().item(), abs=1e-5)
        assert entity["word"] == text[entity["start"] : entity["end"]]
    [(_, (_, posterior))] = pipe.outputs([pipe.preprocess(text)])
    listed = [posterior.set_score(set(model.grammar.spans(output.numpy()))) for output in outputs[:50]]
    assert listed == pytest.approx(scores[:50].tolist(), abs=1e-4)


def test_a_threshold_gives_the_legal_set_with_the_highest_gain():
    pipe, text = pipe_of(), "ann rome c"
    model, batch = pipe.model, pipe.collator([{"tokens": text.split()}])
    with torch.no_grad():
        model.span_scorer.label_vectors.mul_(0.1), model.classifier.bias[1:].add_(3)
    chart = model.chart(model(**batch).logits, torch.tensor([3]))
    [(outputs, _)], marginals = enumerate_chart(chart), chart.marginals()[0]
    for threshold in (0.02, 0.2):
        gains = (marginals.gather(2, outputs.clamp(min=0).permute(1, 2, 0)) - threshold).permute(2, 0, 1)
        most = gains.where(outputs > 0, 0).sum((1, 2)).max().item()
        assert sum(e["score"] - threshold for e in pipe(text, threshold=threshold)) == pytest.approx(most, abs=1e-4)
        assert most > 0


@pytest.mark.parametrize(("labels", "max_width"), list(product([TOP, PENN], [None, 3])))
def test_every_tree_is_well_formed(labels, max_width):
    pipe, rng = pipe_of(structure="tree", labels=labels, max_width=max_width), random.Random(0)
    with torch.no_grad():
        pipe.model.classifier.bias[1:] += 4
    texts = [rng.choices([*tiny.WORDS, "(", ":)", "]"], k=rng.randint(1, 8)) for _ in range(30)]
    for words, result in zip(texts, pipe(texts, is_split_into_words=True), strict=True):
        tree = nltk.Tree.fromstring(result["tree"])
        assert tree.leaves() == [word.replace("(", "-LRB-").replace(")", "-RRB-") for word in words]
        pairs = [
            (node.label(), child.label()) for node in tree.subtrees() for child in node if not isinstance(child, str)
        ]
        assert all(child != "ROOT" for _, child in pairs) or len(words) > (max_width or 8)
        if len(words) <= (max_width or 8):
            assert tree.label() in (["IN:ASK", "IN:GO"] if labels is TOP else ["ROOT"])
        assert labels is PENN or all(parent[:3] != child[:3] for parent, child in pairs)


def test_limits_and_long_texts():
    with pytest.raises(ValueError, match=r"257 words, and the limit is 256.*max_width"):
        pipe_of()("a " * 257)
    pipe = pipe_of(max_width=4, window=16)
    with torch.no_grad():
        pipe.model.classifier.bias[1:] += 8
    assert pipe("a ann " * 500)[-1]["end"] > 2900
    assert pipe("") == [] and pipe_of(structure="tree", labels=PENN)(" ")["tree"] == "(ROOT)"


@pytest.mark.parametrize(
    ("options", "row", "message"),
    [
        ({}, {"spans": [{"start": 0, "end": 3, "label": "PER"}]}, "lies beyond the words"),
        ({}, {"spans": [{"start": 0, "end": 1, "label": "ORG"}]}, "'ORG' is not among the model's"),
        ({"labels": ["PER", "LOC"]}, {"spans": [{"start": 0, "end": 1, "label": "PER"}]}, "'PER' is label 0"),
        ({}, {"spans": [[0, 1, "PER"]]}, "must be a list of {start, end, label}"),
        ({"structure": "tree"}, {"spans": []}, "A tree needs a span over the whole sentence"),
        ({}, {"tags": ["O", "O"]}, "needs its 'spans'"),
    ],
)
def test_bad_rows_are_refused_before_training(options, row, message, tmp_path):
    data = {"train_dataset": [{"tokens": ["a", "b"], **row}], "processing_class": tiny.tokenizer()}
    with pytest.raises(ValueError, match=message):
        hs.StructuredTrainer(tiny.span_model(**options), tiny.arguments(tmp_path), **data)


def test_scores():
    gold = spans(("A", 0, 4), ("B", 1, 2), ("B", 1, 2), ("C", 5, 6))
    found = spans(("A", 0, 4), ("B", 1, 2), ("C", 2, 3))
    scores = TASK.score([as_records(found), [], as_records(gold)], [as_records(gold), [], as_records(gold[:1])])
    assert scores.pop("labels")["B"] == {"precision": 1 / 3, "recall": 0.5, "f1": 0.4, "support": 2}
    assert scores == {"precision": 3 / 7, "recall": 0.6, "f1": 0.5, "inner_f1": 1 / 3, "exact_match": 1 / 3, "rows": 3}


def test_bracket_f1_ignores_the_root_and_punctuation_and_takes_prt_for_advp():
    gold = spans(("ROOT", 0, 5), ("S", 0, 5), ("NP", 0, 1), ("VP", 2, 4), ("PRT", 3, 4), ("X", 4, 5))
    found = spans(("TOP", 0, 5), ("S", 0, 4), ("NP", 0, 2), ("VP", 2, 3), ("ADVP", 3, 5))
    scores = TASK.score([as_records(found)], [{"spans": as_records(gold), "pos": ["PRP", ",", "VB", "RP", "."]}])
    assert (scores["f1"], scores["bracket_f1"]) == (0, 0.75)


def test_from_a_file_through_every_command(tmp_path):
    rows = tiny.span_rows(48)
    crossing = {"tokens": ["a", "b", "d"], "spans": as_records(spans(("LOC", 0, 2), ("PER", 1, 3)))}
    wide = {"tokens": [*"abab"], "spans": as_records(spans(("LOC", 0, 4)))}
    train, dev = write_json_lines(tmp_path / "train.jsonl", rows), tmp_path / "dev.jsonl"
    write_json_lines(dev, [*tiny.span_rows(8, seed=1), wide, crossing])
    settings = QUICK | {"task": "span-classification", "model_name_or_path": base_model(tmp_path / "bert", "bert")}
    settings |= {"train_file": train, "validation_file": dev, "output_dir": (out := tmp_path / "out"), "max_width": 3}
    report = hs.inspect(**settings)["splits"]["validation"]
    assert (report["too_wide"]["lines"], report["crossing"]["lines"], report["widest_span"]) == ([9], [10], 4)
    for command in (
        lambda: hs.train(**settings | {"max_steps": 80, "learning_rate": 1e-2}),
        lambda: hs.evaluate(out, dev),
    ):
        with warnings_logged() as messages:
            scores = command()
        assert "wider than max_width: 1, which are not learned and count as missed (dev.jsonl, line 9)" in str(messages)
        assert "cross an earlier one: 1, which are not learned and count as missed (dev.jsonl, line 10)" in str(
            messages
        )
        assert scores.get("eval_exact_match", scores.get("exact_match")) == 0.8
    expected = [(row["tokens"], row["spans"]) for row in rows]
    for name, kind in (("a.jsonl", None), ("a.tsv", "levels"), ("b.jsonl", "doccano"), ("brat", "brat")):
        hs.predict(out, train, tmp_path / name, format=kind)
        assert [(row["tokens"], row["spans"]) for row in hs.load_spans(tmp_path / name)] == expected
    hs.evaluate(out, dev, report=tmp_path / "errors.html", threshold=0.3)
    assert {found["line"] for found in hs.audit(out, dev)} == {9, 10}


def test_a_parser_from_brackets_and_back(tmp_path):
    trees = ["(ROOT (S (NP (NN ann)) (VP (VB c) (NP (NP (NN rome)))) (. d)))", "(ROOT (NP (NN oslo) (NN city)))"]
    (data := tmp_path / "trees.ptb").write_text("\n".join(trees * 4))
    settings = QUICK | {"task": "parsing", "model_name_or_path": base_model(tmp_path / "bert", "bert")}
    settings |= {"train_file": data, "validation_file": data, "output_dir": (out := tmp_path / "out")}
    assert hs.train(**settings | {"max_steps": 60, "learning_rate": 1e-2, "objective": "auto"})["eval_bracket_f1"] == 1
    options = json.loads((out / "config.json").read_text())["structured"]
    assert (options["structure"], options["roots"]) == ("tree", ["ROOT"])
    hs.predict(out, data, tmp_path / "found.ptb")
    assert hs.load_spans(tmp_path / "found.ptb")["spans"] == hs.load_spans(data)["spans"]
    assert hs.evaluate(out, data, report=tmp_path / "errors.html")["bracket_f1"] == 1
    options = {"branches": "hinge", "seeds": "1", "metric": "bracket_f1"}
    compared = hs.compare(**settings | {"output_dir": tmp_path / "compared", "compare": options})
    assert (compared["metric"], compared["rows"], [*compared["branches"]]) == ("bracket_f1", 8, ["mle", "hinge"])
