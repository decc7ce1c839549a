"""The adversarial step, word masking, averaged weights and `auto`."""

import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models

import hf_structured as hs
from hf_structured.training.callbacks.perturbation import WordMasking
from hf_structured.training.plan.defaults import with_defaults
from tests import tiny
from tests.runs import HEADS, PLAIN_SGD, After, relative_error, trained, trainer_for, weights, with_dropout

DISTURBED = {"adversarial_step": 0.3, "word_masking": 0.3, "mle_steps": 0}
ONE_STEP = {**PLAIN_SGD, "crf_learning_rate": 0.05, "max_steps": 1, "per_device_train_batch_size": 8}


def update(folder, head, model=None, **settings):
    trainer = trainer_for(folder, head, model, **{"rows": 8, **ONE_STEP, **settings})
    before = weights(trainer.model)
    trainer.train()
    return weights(trainer.model) - before


@pytest.mark.parametrize("objective", [hs.GlobalLikelihood(), hs.Hinge()])
@pytest.mark.parametrize("head", ["tagger", "classifier", "decoder"])
def test_the_step_follows_its_formula(tmp_path, head, objective):
    """The oracle takes one unpadded row at a time, and gives the model `inputs_embeds`."""
    if head == "decoder":
        objective = type(objective)(search=hs.Beam(3))
    model, rows = HEADS[head][0](), HEADS[head][1](8)
    collator, total, count = trainer_for(tmp_path, head).data_collator, 0, 0
    for row in rows:
        batch = {key: value for key, value in collator([row]).items() if key != "references"}
        embedded = model.get_input_embeddings()(batch.pop("input_ids"))
        clean = model(**batch, inputs_embeds=embedded, objective=objective).losses.sum()
        (gradient,) = torch.autograd.grad(clean, embedded, retain_graph=True)
        shift = 0.3 * embedded.detach().norm() * gradient / gradient.norm().clamp(min=1e-30)
        total += (clean + model(**batch, inputs_embeds=embedded + shift, objective=objective).losses.sum()) / 2
        count += model.count_gold(batch).sum()
    parts = torch.autograd.grad(total / count, list(model.parameters()), materialize_grads=True)
    expected = -0.05 * torch.cat([part.flatten() for part in parts])
    settings = {"mle_steps": 0, "extras": {"objective": objective}}
    assert relative_error(update(tmp_path, head, adversarial_step=0.3, **settings), expected) < 1e-3
    assert relative_error(update(tmp_path, head, **settings), expected) > 0.02


@pytest.mark.parametrize("way", ["shared", "checkpointed", "copied"])
def test_a_prompt_is_shifted_alike_in_the_search_and_in_the_loss(tmp_path, monkeypatch, way):
    """The oracle gives the stock model `inputs_embeds`, one row at a time."""
    if way == "copied":
        monkeypatch.setattr("hf_structured.tasks.generation.causal.head.reads_trees", lambda _: False)
    rows = [
        {"input_ids": [*prompt, 8, 1], "labels": [-100] * len(prompt) + [8, 1]} for prompt in ([4, 5, 6], [7], [6, 4])
    ]
    seen = []

    def objective(space, gold):
        outputs, scores = space.beam(2, gold)
        seen.append((scores, space.score(outputs)))
        return space.likelihood(gold)

    settings = {"rows": rows, "mle_steps": 0, "adversarial_step": 0.3, "extras": {"objective": objective}}
    found = update(tmp_path, "causal", **settings, activation_checkpointing=way == "checkpointed")
    (clean, _), (searched, rescored) = seen[-2:]
    assert torch.allclose(searched, rescored, atol=1e-4) and not torch.allclose(searched, clean, atol=1e-2)

    model, total = tiny.causal(), 0
    for row in rows:
        ids, labels = torch.tensor([row["input_ids"]]), torch.tensor([row["labels"]])
        embedded, is_prompt = model.get_input_embeddings()(ids), (labels == -100)[..., None]
        loss = model(inputs_embeds=embedded, labels=labels).loss
        gradient = torch.autograd.grad(loss, embedded, retain_graph=True)[0] * is_prompt
        shift = 0.3 * (embedded.detach() * is_prompt).norm() * gradient / gradient.norm()
        total += (loss + model(inputs_embeds=embedded + shift, labels=labels).loss) / 2
    parts = torch.autograd.grad(total / len(rows), list(model.parameters()))
    assert relative_error(found, -0.05 * torch.cat([part.flatten() for part in parts])) < 1e-3


@pytest.mark.parametrize("head", HEADS)
def test_accumulation_changes_nothing(tmp_path, head):
    whole = update(tmp_path, head, **DISTURBED)
    parts = update(tmp_path, head, **DISTURBED, per_device_train_batch_size=2, gradient_accumulation_steps=4)
    assert relative_error(parts, whole) < 1e-3
    for name in ("adversarial_step", "word_masking"):
        assert relative_error(update(tmp_path, head, **DISTURBED | {name: 0}), whole) > 0.01


def test_windows_that_run_again_get_their_own_shift(tmp_path, monkeypatch):
    rows = [{key: value * 9 for key, value in row.items()} for row in tiny.tagged_rows(8)]
    at_once = update(tmp_path, "tagger", tiny.tagger(window=8), rows=rows, **DISTURBED)
    monkeypatch.setattr("hf_structured.models.windows.TOKENS_AT_ONCE", 32)
    assert relative_error(update(tmp_path, "tagger", tiny.tagger(window=8), rows=rows, **DISTURBED), at_once) < 1e-3


def test_frozen_embeddings_are_moved_under_lora(tmp_path):
    pytest.importorskip("peft")
    from hf_structured.models.adapters import with_lora

    def run(frozen, size):
        model = with_lora(tiny.tagger(), {"r": 2})
        model.get_input_embeddings().requires_grad_(not frozen)
        trained(tmp_path, model=model, rows=8, **ONE_STEP, mle_steps=0, adversarial_step=size)
        return torch.cat([weight.detach().flatten() for name, weight in model.named_parameters() if "lora_B" in name])

    frozen = run(True, 0.3)
    assert relative_error(frozen, run(False, 0.3)) < 1e-4 < 0.02 < relative_error(frozen, run(True, 0))


def test_bf16_stays_close(tmp_path):
    assert (
        relative_error(update(tmp_path, "tagger", **DISTURBED, bf16=True), update(tmp_path, "tagger", **DISTURBED))
        < 0.05
    )


def test_the_warm_up_is_undisturbed(tmp_path):
    def after_two(**settings):
        seen = []
        watch = {"callbacks": [After(2, lambda model: seen.append(weights(model)))]}
        model = trained(tmp_path, extras=watch, **settings).model
        assert not model.get_input_embeddings()._forward_hooks
        return seen[0]

    assert after_two(adversarial_step=0.3, word_masking=0.3).equal(after_two())


@pytest.mark.parametrize("pieces", [("play", "##ing", "on"), ("▁play", "ing", "▁on")])
def test_whole_words_are_masked_at_the_rate(pieces):
    backend = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(["<pad>", "<s>", "<mask>", *pieces])}))
    special = {"pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>"}
    masking = WordMasking(transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special), 0.2)
    ids = torch.tensor([[1, *[3, 4, 5] * 2000, 1, 5]])
    inputs = {"input_ids": ids, "attention_mask": (torch.arange(6003) < 6002)[None]}
    masked = masking(inputs, [0, 1])["input_ids"][0]
    assert masked[[0, -2, -1]].tolist() == [1, 1, 5]
    hit = masked[1:-2].view(-1, 3) == 2
    assert hit[:, 0].equal(hit[:, 1]) and not hit[:, 0].equal(hit[:, 2])
    assert hit.float().mean().item() == pytest.approx(0.2, abs=0.02)
    assert 2 not in ids and not masked.equal(masking(inputs, [0, 2])["input_ids"][0])


def test_the_mean_is_scored_and_saved_and_does_not_steer_training(tmp_path):
    settings, seen = {"max_steps": 6, "learning_rate": 1e-2, "validation": 6}, []
    watch = [After(step, lambda model: seen.append(weights(model))) for step in range(1, 7)]
    trained(tmp_path / "plain", extras={"callbacks": watch}, **settings)
    often = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    trainer = trained(tmp_path, average_weights=0.5, **settings, **often)
    scored = {entry["step"]: entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry}
    for folder, first, last in ((tmp_path, 3, 6), (tmp_path / "checkpoint-5", 3, 5), (tmp_path / "checkpoint-2", 1, 2)):
        saved = hs.AutoStructuredModelForTokenClassification.from_pretrained(folder)
        assert torch.allclose(weights(saved), torch.stack(seen[first:last]).mean(0), atol=1e-6)
        again = trainer_for(tmp_path / "again", model=saved, validation=6).evaluate()
        assert again["eval_loss"] == pytest.approx(scored[last], rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_resumed_run_ends_alike(tmp_path, dtype):
    settings = {**DISTURBED, "mle_steps": 1, "average_weights": 0.6, "max_steps": 5, "learning_rate": 1e-2}

    def run(name, **more):
        model = with_dropout(tiny.tagger())
        model.bert.to(dtype), model.classifier.to(dtype)
        return weights(trained(tmp_path / name, model=model, **settings, **more).model)

    whole = run("whole", save_strategy="steps", save_steps=1)
    for step in (2, 3, 5):
        assert run(str(step), resume=str(tmp_path / f"whole/checkpoint-{step}")).equal(whole)


@pytest.mark.parametrize("head", HEADS)
def test_auto_saves_settings_that_give_the_same_run(tmp_path, head):
    cost = {"cost": "bleu"} if head in ("decoder", "causal") else None
    auto = trained(tmp_path, head, objective="auto", objective_kwargs=cost, max_steps=5)
    record = json.loads(json.dumps(auto.head.options["training"]))
    objective, _ = record.pop("objective"), record.pop("mle_objective")
    explicit = trained(tmp_path, head, objective=objective.pop("name"), objective_kwargs=objective, **record)
    assert weights(explicit.model).equal(weights(auto.model))
    is_plain = weights(trained(tmp_path, head, max_steps=5).model).equal(weights(auto.model))
    assert is_plain == (head == "classifier")


def test_auto_yields_to_settings_and_to_the_data(tmp_path):
    phases = trainer_for(tmp_path, objective="auto", adversarial_step=0, mle_steps=3).phases
    assert (phases.adversarial_step, phases.mle_steps) == (0, 3)
    partial = [{"tokens": ["a", "ann"], "tags": ["?", "B-PER"]}]
    record = trained(tmp_path, objective="auto", rows=partial).head.options["training"]
    assert record["objective"]["name"] == "softmax_margin" and record["adversarial_step"] > 0
    plain = [{"tokens": ["a", "ann"], "tags": ["DT", "NN"]}]
    assert trained(tmp_path, model=tiny.tagger(labels=["DT", "NN"]), objective="auto", rows=plain).steps_taken == 4


def test_a_taggers_auto_keeps_its_cost_without_a_tokenizer(tmp_path):
    ids = [{"input_ids": [5, 6], "labels": [0, 1]}]
    trainer = hs.StructuredTrainer(tiny.tagger(), tiny.arguments(tmp_path, objective="auto"), train_dataset=ids)
    assert trainer.phases.objective.cost == hs.Hamming(scale=0.5)


def test_a_generators_auto_takes_the_cost_that_its_rows_allow(tmp_path):
    risk = {"objective": "auto", "mle_weight": 0.5}
    phases = trainer_for(tmp_path, "decoder", **risk).phases
    assert (type(phases.objective.cost), phases.mle_steps, phases.adversarial_step) == (hs.BLEU, 0.9, 0)
    ids = [{"input_ids": [5, 6], "labels": [6, 5]}]
    no_tokenizer = hs.StructuredTrainer(tiny.seq2seq(), tiny.arguments(tmp_path, **risk), train_dataset=ids)
    assert isinstance(no_tokenizer.phases.objective.cost, hs.EditDistance)
    rewarded = {"objective": "auto", "objective_kwargs": {"cost": lambda completions, **_: [*map(len, completions)]}}
    phases = trainer_for(tmp_path, "decoder", rows=[{"source": "a"}], **rewarded).phases
    assert (type(phases.objective.cost), phases.mle_steps) == (hs.Reward, 0)


@pytest.mark.parametrize(("ruined", "winner"), [(True, "The warm-up won"), (False, "The structured phase won")])
def test_auto_keeps_the_better_side_of_the_switch(tmp_path, capsys, caplog, ruined, winner):
    seen, settings = [], {"objective": "auto", "max_steps": 12, "mle_steps": 2, "learning_rate": 1e-2, "validation": 16}
    callbacks = [After(2, lambda model: seen.append(weights(model)))]
    callbacks += [After(12, lambda model: model.classifier.bias[0].add_(1e3))] if ruined else []
    trainer = trained(tmp_path, extras={"callbacks": callbacks}, **settings)
    assert weights(trainer.model).equal(seen[0]) == ruined
    assert winner in "".join(capsys.readouterr()) + caplog.text


@pytest.mark.parametrize("setting", [{"adversarial_step": -1}, {"word_masking": 15}, {"average_weights": True}])
def test_a_share_out_of_range_is_refused(tmp_path, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be a share"):
        tiny.arguments(tmp_path, **setting)


def test_defaults_follow_the_model_and_the_data(tmp_path):
    def chosen(config, rows, lora=False, **options):
        found = with_defaults({"output_dir": tmp_path, **options}, config, rows, lora)
        return found.get("learning_rate"), found.get("num_train_epochs")

    base = transformers.BertConfig()
    assert chosen(tiny.config("bert"), 5424) == (5e-4, 7)
    assert [chosen(base, rows) for rows in (20, 3394, 10**6)] == [(5e-5, 40), (5e-5, 4), (5e-5, 3)]
    assert (chosen(base, 20, lora=True)[0], chosen(transformers.T5Config(), 20)[0]) == (5e-4, 3e-4)
    assert chosen(base, 20, learning_rate=1.0, num_train_epochs=2) == (1.0, 2)


def test_the_default_rate_rises_holds_and_falls(tmp_path):
    options = with_defaults({"output_dir": tmp_path, "learning_rate": 0.3}, tiny.config("bert"), 10, False)
    trainer = trained(options.pop("output_dir"), **options, max_steps=10, logging_steps=1)
    rates = [entry["learning_rate"] for entry in trainer.state.log_history if "learning_rate" in entry]
    assert rates == pytest.approx([0, *[0.3] * 7, 0.2, 0.1])
