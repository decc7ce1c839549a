"""A share of token cross-entropy keeps a tagger's logits good for plain Transformers, which reads them by argmax."""

import json
import random

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.functional import cross_entropy

import hf_structured as hs
from tests import tiny
from tests.runs import PLAIN_SGD, trained, trainer_for, weights

DEFAULT = 0.8


def with_moves(model):
    torch.nn.init.normal_(model.crf.transitions, generator=torch.Generator().manual_seed(0))
    return model


def training_loss(trainer, rows):
    return trainer.compute_loss(trainer.model, trainer.data_collator(rows))


def ambiguous_rows(count, seed):
    """`city` mostly goes on with a name. A chain knows that from the tag before it, and need not ask the logits."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        name = rng.choices([["oslo", "city"], ["city"]], [7, 1])[0]
        before, after = (rng.choices("abcd", k=rng.randint(0, 3)) for _ in range(2))
        tags = ["O"] * len(before) + ["B-LOC", "I-LOC"][: len(name)] + ["O"] * len(after)
        rows.append({"tokens": [*before, *name, *after], "tags": tags})
    return rows


def stock_f1(folder, objective, **settings):
    settings |= {"max_steps": 60, "learning_rate": 3e-3, "crf_learning_rate": 0.3, "per_device_train_batch_size": 16}
    trained(folder, rows=ambiguous_rows(64, seed=0), objective=objective, **settings).save_model()
    rows = ambiguous_rows(40, seed=1)
    read = transformers.pipeline("token-classification", str(folder), trust_remote_code=False, ignore_labels=[])
    found = read([" ".join(row["tokens"]) for row in rows], batch_size=40)
    tags = [[word["entity"] for word in row] for row in found]
    return hs.TaggingMetric().compute(predictions=tags, references=[row["tags"] for row in rows])["f1"]


@pytest.mark.parametrize("objective", ["mle", "auto"])
def test_the_stock_pipeline_reads_a_tagger_well_by_default(tmp_path, objective):
    assert stock_f1(tmp_path / "default", objective) >= 0.98
    assert stock_f1(tmp_path / "without", objective, token_loss_weight=0) < 0.9


@pytest.mark.parametrize("settings", [{}, {"objective": "hinge", "mle_steps": 0}, {"objective": "auto"}])
def test_the_share_is_of_cross_entropy_in_either_phase(tmp_path, settings):
    model, rows = with_moves(tiny.tagger()), tiny.tagged_rows(4)
    trainer = trainer_for(tmp_path, model=model, **settings)
    batch = trainer.data_collator(rows)
    tokens = cross_entropy(model(**batch).logits.flatten(0, 1), batch["labels"].flatten())
    alone = training_loss(trainer_for(tmp_path, model=model, token_loss_weight=0, **settings), rows)
    torch.testing.assert_close(training_loss(trainer, rows), (1 - DEFAULT) * alone + DEFAULT * tokens)


def test_an_objective_object_gets_a_share_only_when_asked(tmp_path):
    model, rows, own = with_moves(tiny.tagger()), tiny.tagged_rows(4), {"objective": hs.Hinge()}
    plain, mixed = (trainer_for(tmp_path, model=model, extras=own, mle_steps=0, token_loss_weight=w) for w in (None, 1))
    batch = plain.data_collator(rows)
    torch.testing.assert_close(training_loss(plain, rows), model(**batch, **own).loss)
    tokens = cross_entropy(model(**batch).logits.flatten(0, 1), batch["labels"].flatten())
    torch.testing.assert_close(training_loss(mixed, rows), tokens)


def test_the_models_loss_and_eval_loss_are_the_likelihood(tmp_path):
    trainer = trained(tmp_path, model=with_moves(tiny.tagger()), validation=4)
    model, batch = trainer.model.eval(), trainer.data_collator(trainer.eval_dataset)
    output = model(**batch)
    chain = model.chain(output.logits, batch["word_mask"])
    likelihood = (chain.log_partition() - chain.score(batch["labels"])).sum() / batch["word_mask"].sum()
    torch.testing.assert_close(output.loss, likelihood)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(likelihood.item(), rel=1e-4)
    assert model.config.structured["training"]["token_loss_weight"] == DEFAULT


def test_a_partial_label_counts_every_tag_that_it_allows(tmp_path):
    rows = [{"tokens": ["ann", "a", "b"], "tags": ["B-LOC|B-PER", "?", "O"]}, {"tokens": ["c"], "tags": ["O"]}]
    trainer = trainer_for(tmp_path, rows=rows, token_loss_weight=1)
    p = trainer.model(**trainer.data_collator(rows)).logits.softmax(-1)
    loss = training_loss(trainer, rows)
    torch.testing.assert_close(loss, -((p[0, 0, 1] + p[0, 0, 3]) * p[0, 2, 0] * p[1, 0, 0]).log() / 4)
    loss.backward()
    assert trainer.model.classifier.weight.grad.isfinite().all()


def test_it_is_taken_on_a_bare_space_mark_that_opens_a_word(tmp_path):
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁a", "▁b", "ann"]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>")
    rows = [{"tokens": ["a", "ann", "b"], "tags": ["O", "B-PER", "O"]}]
    args = tiny.arguments(tmp_path, token_loss_weight=1)
    trainer = hs.StructuredTrainer(tiny.tagger(), args, train_dataset=rows, processing_class=tokenizer)
    batch = trainer.data_collator(rows)
    assert (batch["input_ids"].tolist(), batch["word_mask"].tolist()) == ([[4, 3, 6, 5]], [[1, 0, 1, 1]])
    expected = cross_entropy(trainer.model(**batch).logits[0], torch.tensor([0, 3, -100, 0]))
    torch.testing.assert_close(training_loss(trainer, rows), expected)


def test_a_run_whose_plan_lacks_the_share_goes_on_without_it(tmp_path):
    settings = {"save_strategy": "steps", "save_steps": 2, **PLAIN_SGD}
    whole = trained(tmp_path / "whole", token_loss_weight=0, **settings)
    file = tmp_path / "whole" / "checkpoint-2" / "training_plan.json"
    file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "token_loss_weight"}))
    resumed = trained(tmp_path / "resumed", resume=str(file.parent), **settings)
    torch.testing.assert_close(weights(resumed.model), weights(whole.model))
    assert resumed.model.config.structured["training"]["token_loss_weight"] == 0


def test_a_share_that_has_no_meaning_is_refused(tmp_path):
    with pytest.raises(ValueError, match="token_loss_weight must be a share between 0 and 1"):
        tiny.arguments(tmp_path, token_loss_weight=1.5)
    with pytest.raises(ValueError, match="token_loss_weight is for a tagger"):
        trainer_for(tmp_path, "classifier", token_loss_weight=0.5)
