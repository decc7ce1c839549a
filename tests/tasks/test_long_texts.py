"""A classifier reads all of a long text, or of a long pair."""

import json

import numpy as np
import pytest
import torch
from tokenizers import processors

import hf_structured as hs
from tests import tiny
from tests.serving.models import approximately, randomised, session_of

TASK = "text-classification"


def tokenizer():
    words = tiny.tokenizer()
    words.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 3), ("</s>", 1)]
    )
    return type(words)(
        tokenizer_object=words.backend_tokenizer,
        **words.special_tokens_map,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )


def text(count, seed=0):
    return np.random.default_rng(seed).choice(tiny.WORDS, count).tolist()


def probabilities(answer):
    return [entry["score"] for entry in sorted(answer, key=lambda entry: entry["label"])]


@torch.no_grad()
def mean_of(model, words, pieces):
    batches = (words(*map(" ".join, piece), return_tensors="pt") for piece in pieces)
    return pytest.approx(torch.cat([model(**batch).logits for batch in batches]).mean(0).softmax(0).tolist(), abs=1e-5)


def test_a_long_text_has_the_mean_logits_of_its_windows_and_a_short_one_its_own():
    model, words, long = randomised(make=tiny.classifier), tokenizer(), text(150)
    found = hs.pipeline(TASK, model, words)([" ".join(long), "ann b"], top_k=None, batch_size=2)
    assert probabilities(found[0]) == mean_of(model, words, [[long[at : at + 62]] for at in (0, 46, 88)])
    assert probabilities(found[1]) == mean_of(model, words, [[["ann", "b"]]])


def test_each_window_of_a_pair_holds_both_texts():
    model, words, first, second = randomised(make=tiny.classifier), tokenizer(), text(50), text(90, 1)
    pipe = hs.pipeline(TASK, model, words)
    pair = {"text": "ann", "text_pair": " ".join(second)}
    expected = mean_of(model, words, [[["ann"], second[:60]], [["ann"], second[30:]]])
    assert probabilities(pipe(pair, top_k=None)) == expected
    assert model(**words(**pair, return_tensors="pt")).logits[0].softmax(0).tolist() == expected
    both = [[first[a : a + 30], second[b : b + 31]] for a, b in [(0, 0), (6, 19), (13, 39), (20, 59)]]
    assert probabilities(pipe(pair | {"text": " ".join(first)}, top_k=None)) == mean_of(model, words, both)


@pytest.mark.parametrize(("kind", "options"), [("gpt2", {"pad_token_id": None}), ("roberta", {}), ("bart", {})])
def test_other_backbones_read_to_the_end(kind, options):
    pipe = hs.pipeline(TASK, tiny.classifier(kind, **options), tiny.tokenizer(opening=True))
    first, second = (pipe("a " * 200 + end * 20, top_k=None) for end in ("ann ", "rome "))
    assert first != second


@pytest.mark.parametrize("column", ["text", "text_pair"])
def test_a_cue_past_the_window_is_learnt_and_predicted(column, tmp_path):
    cues = {"none": "a ", "person": "ann ", "place": "rome "}
    rows = [{"text": "c", column: "b " * 64 + cue * 40, "label": label} for label, cue in cues.items()]
    (file := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    args = tiny.arguments(tmp_path / "run", max_steps=80, learning_rate=5e-3, objective="mle")
    trainer = hs.StructuredTrainer(tiny.classifier(), args, train_dataset=rows, processing_class=tokenizer())
    trainer.train()
    trainer.save_model()
    assert trainer.evaluate(rows)["eval_accuracy"] == hs.evaluate(tmp_path / "run", file)["accuracy"] == 1
    assert [record["label"] for record in hs.predict(tmp_path / "run", file)] == list(cues)


def test_memory_holds_only_some_windows_at_once():
    model, sizes = tiny.classifier(), []
    model.bert.register_forward_pre_hook(lambda _, args: sizes.append(args[0].numel()))
    hs.pipeline(TASK, model, tokenizer())("a " * 20_000)
    assert max(sizes) <= 8192 and sum(sizes) > 20_000


def test_an_export_reads_as_its_model_does(tmp_path):
    pytest.importorskip("onnxscript")
    model, words = randomised(make=tiny.classifier), tokenizer()
    model.save_pretrained(tmp_path / "model")
    words.save_pretrained(tmp_path / "model")
    hs.export(tmp_path / "model", tmp_path / "export")
    texts = [" ".join(text(count, count)) for count in (150, 3, 62, 63, 400)]
    inputs = [*texts, *({"text": first, "text_pair": texts[0]} for first in texts), {"text": "a", "text_pair": "b"}]
    expected = hs.pipeline(TASK, model, words)(inputs, top_k=None)
    assert hs.pipeline(TASK, tmp_path / "export")(inputs, top_k=None) == approximately(expected)
    batch = words(texts, padding=True, return_token_type_ids=False, return_tensors="np")
    _, scores = session_of(tmp_path / "export").run(None, dict(batch))
    np.testing.assert_allclose(scores, [*map(probabilities, expected[: len(texts)])], atol=1e-4)
