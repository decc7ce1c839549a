"""Rows longer than the backbone's window, in prediction and in training."""

import pytest
import torch

import hf_structured as hs
from hf_structured.models import windows
from hf_structured.tasks import collator_for
from tests import tiny


def long_row(sentences, seed=0):
    rows = tiny.tagged_rows(sentences, seed)
    return {key: [item for row in rows for item in row[key]] for key in ("tokens", "tags")}


@pytest.mark.parametrize("window", [8, 9, 26, 64])
def test_every_token_is_read_once_with_context_on_both_sides(window):
    margin = (window - 2) // 8
    for length in [*range(3 * window), 1000]:
        tokens, places = map(torch.from_numpy, windows.plan(length, window))
        assert tokens.shape[1] <= window
        assert tokens.flatten()[places].tolist() == list(range(length))
        if length > window:
            assert tokens[:, 0].eq(0).all() and tokens[:, -1].eq(length - 1).all()
            assert tokens[:, 1:-1].diff().eq(1).all()
            column = (places % window)[1 + margin : length - 1 - margin]
            assert column.min() > margin and column.max() < window - 1 - margin
            assert tokens.numel() <= 2 * length + window


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "modernbert", "t5"])
def test_logits_are_the_backbones_own_on_each_window(kind, monkeypatch):
    monkeypatch.setattr(windows, "TOKENS_AT_ONCE", 32)
    model, lengths = tiny.tagger(kind, window=16), [50, 5, 16, 17]
    ids = torch.randint(4, 14, (4, 50))
    mask = (torch.arange(50) < torch.tensor(lengths)[:, None]).long()
    with torch.no_grad():
        logits = model(input_ids=ids * mask, attention_mask=mask).logits
        for row, length in enumerate(lengths):
            tokens, places = map(torch.from_numpy, windows.plan(length, 16))
            expected = model.stock_forward(input_ids=ids[row][tokens]).logits.flatten(0, 1)[places]
            torch.testing.assert_close(logits[row, :length], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("kind", "window"), [("bert", 64), ("roberta", 63)])
def test_the_default_window_is_all_that_the_backbone_can_number(kind, window):
    model = tiny.tagger(kind)
    assert model.window == window
    for length in (window, window + 1):
        assert model(input_ids=torch.full((1, length), 4)).logits.shape[1] == length
    for wrong in (window + 1, 7, 16.5):
        with pytest.raises(ValueError, match="window"):
            tiny.tagger(kind, window=wrong)


def test_left_padding_and_inputs_for_each_token_follow_their_windows():
    model, ids, types = tiny.tagger(window=16), torch.randint(4, 14, (1, 40)), torch.randint(2, (1, 40))
    expected = model(input_ids=ids, token_type_ids=types).logits
    given = {"input_ids": ids, "token_type_ids": types, "attention_mask": torch.ones_like(ids)}
    padded = {key: torch.nn.functional.pad(value, (9, 0)) for key, value in given.items()}
    torch.testing.assert_close(model(**padded).logits[:, 9:], expected)
    assert not torch.allclose(model(input_ids=ids).logits, expected)


def test_groups_of_windows_give_the_same_gradient_and_keep_few_activations(monkeypatch):
    model = tiny.tagger(window=16)
    batch = collator_for(model, tiny.tokenizer(opening=True))([long_row(40), long_row(1), long_row(0)])

    def run():
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            loss = model(**batch).loss
        return sum(sizes), torch.autograd.grad(loss, list(model.parameters()))

    kept_at_once, expected = run()
    monkeypatch.setattr(windows, "TOKENS_AT_ONCE", 64)
    kept_in_groups, found = run()
    torch.testing.assert_close(found, expected)
    assert kept_in_groups < kept_at_once / 5


def test_training_on_long_rows_tags_every_word_of_a_longer_one(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "TOKENS_AT_ONCE", 256)
    tokenizer, document = tiny.tokenizer(opening=True), long_row(300, seed=99)
    args = tiny.arguments(tmp_path, objective="hinge", max_steps=12, learning_rate=1e-2, per_device_train_batch_size=2)
    rows = [long_row(30, seed) for seed in range(4)]
    assert min(len(row["tokens"]) for row in rows) > 64
    trainer = hs.StructuredTrainer(tiny.tagger(), args, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    assert trainer.evaluate([document])["eval_f1"] == 1
    words = hs.pipeline("ner", trainer.model, tokenizer)(" ".join(document["tokens"]), aggregation_strategy="none")
    assert [word["entity"] for word in words] == document["tags"]
