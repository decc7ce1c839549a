"""The one-pass head under the trainers, and the survey of its data."""

import pytest
import torch
import transformers

import hf_structured as hs
from hf_structured.tasks import collator_for
from tests import tiny

SETTINGS = {"learning_rate": 1e-2, "per_device_train_batch_size": 16}


def trainer_for(folder, model, rows, **settings):
    args = tiny.arguments(folder, **SETTINGS, **settings)
    return hs.StructuredTrainer(model, args, train_dataset=rows, processing_class=tiny.tokenizer())


@pytest.mark.parametrize(("kind", "objective"), [("t5", "mle"), ("bart", "hinge")])
def test_it_learns_to_replace_delete_and_insert(tmp_path, kind, objective):
    model = tiny.one_pass(kind, candidates=4)  # so that the gold is often pruned at first
    trainer = trainer_for(tmp_path / "run", model, tiny.repair_rows(64), objective=objective, max_steps=50)
    held_out = tiny.repair_rows(24, seed=1)
    assert trainer.evaluate(held_out)["eval_exact_match"] < 0.3
    trainer.train()
    assert trainer.evaluate(held_out)["eval_exact_match"] > 0.9
    trainer.save_model(tmp_path / "model")
    assert hs.pipeline("seq2seq", model=str(tmp_path / "model"))("a d c city") == [
        {"generated_text": "a ann oslo city"}
    ]


@pytest.mark.parametrize("rank", [0, 8])
def test_only_transitions_keep_two_right_answers_apart(rank):
    """Alone, each slot picks its likeliest token, and `ann city` is none of the targets."""
    model = tiny.one_pass(transition_rank=rank)
    targets = ["ann a"] * 2 + ["ann b"] * 2 + ["ann c"] * 2 + ["oslo city"] * 5
    inputs = collator_for(model, tiny.tokenizer())([{"source": "d d", "target": target} for target in targets])
    del inputs["references"]
    optimizer = torch.optim.Adam(model.crf.parameters(), 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        model(**inputs).loss.backward()
        optimizer.step()
    decoded = tiny.tokenizer().decode(model.decode(inputs["input_ids"][:1])[0], skip_special_tokens=True)
    assert decoded == ("oslo city" if rank else "ann city")


def test_the_stock_trainer_and_collator_train_and_generate(tmp_path):
    model, tokenizer = tiny.one_pass(), tiny.tokenizer()
    rows = [tokenizer(row["source"], text_target=row["references"][0]) for row in tiny.repair_rows(16)]
    args = transformers.Seq2SeqTrainingArguments(
        tmp_path, max_steps=5, predict_with_generate=True, use_cpu=True, save_strategy="no", **SETTINGS
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    trainer = transformers.Seq2SeqTrainer(model, args, collator, rows, processing_class=tokenizer)
    before = trainer.predict(rows)
    assert tokenizer.batch_decode(before.predictions.clip(0), skip_special_tokens=True) == [
        row["source"] for row in tiny.repair_rows(16)
    ]
    trainer.train()
    assert trainer.evaluate(rows)["eval_loss"] < before.metrics["test_loss"]


def test_lora_trains_and_keeps_the_crf(tmp_path):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(tiny.one_pass(), peft.LoraConfig(task_type="SEQ_2_SEQ_LM", modules_to_save=["crf"]))
    trainer_for(tmp_path, model, tiny.repair_rows(16)).train()
    model.save_pretrained(tmp_path)
    source = {"input_ids": torch.tensor([[4, 6, 13, 1]])}
    found = peft.PeftModel.from_pretrained(tiny.one_pass(), tmp_path).k_best(2, **source)
    torch.testing.assert_close(found, model.eval().k_best(2, **source))
    assert any(value.any() for key, value in peft.get_peft_model_state_dict(model).items() if "right_tokens" in key)


def with_a_long_target(words=6):
    return [*tiny.repair_rows(20), {"source": "a", "references": ["a", " ".join("abcd"[i % 4] for i in range(words))]}]


@pytest.mark.parametrize("lora", [False, True])
def test_the_slots_are_chosen_so_that_every_target_trains(tmp_path, caplog, lora):
    model, rows = tiny.one_pass(), with_a_long_target()
    if lora:
        peft = pytest.importorskip("peft")
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_2_SEQ_LM", modules_to_save=["crf"]))
    trainer = trainer_for(tmp_path, model, rows)
    assert trainer.head.options["slots_per_token"] == 4 and "do not fit" not in caplog.text
    inputs = trainer.data_collator(trainer.train_dataset)
    del inputs["references"]
    losses = trainer.head.eval()(**inputs).losses
    assert losses.gt(0).all()
    torch.testing.assert_close(losses, tiny.one_pass(slots_per_token=4).eval()(**inputs).losses, rtol=0.05, atol=0)
    trainer.train()
    if not lora:
        trainer.save_model(tmp_path / "model")
        saved = hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(tmp_path / "model")
        torch.testing.assert_close(saved(**inputs).losses, model.eval()(**inputs).losses)


def test_targets_are_refused_where_the_slots_cannot_grow(tmp_path):
    message = r"1 of 21 targets do not fit slots_per_token=2 \(rows 20\).*slots_per_token=4 fits them all"
    with pytest.raises(ValueError, match=message):
        trainer_for(tmp_path, tiny.one_pass(slots_per_token=2), with_a_long_target())
    with pytest.raises(ValueError, match=r"do not fit slots_per_token=8 \(rows 20\).*slots_per_token=9"):
        trainer_for(tmp_path, tiny.one_pass(), with_a_long_target(17))
    trainer_for(tmp_path / "first", trained := tiny.one_pass(), tiny.repair_rows(16)).train()
    with pytest.raises(ValueError, match=message):
        trainer_for(tmp_path / "second", trained, with_a_long_target())


def test_a_loop_that_reads_no_data_ahead_is_refused_at_the_long_target():
    inputs = {"input_ids": torch.tensor([[1]]), "labels": torch.tensor([[4, 5, 1]])}
    with pytest.raises(ValueError, match="slots_per_token=3 fits them all"):
        tiny.one_pass().train()(**inputs)
    assert tiny.one_pass(skip_long_targets=True).train()(**inputs).loss == 0


def test_long_targets_are_named_where_they_need_no_loss(tmp_path, caplog):
    rows = with_a_long_target()
    trainer = trainer_for(tmp_path, tiny.one_pass(skip_long_targets=True), rows)
    assert "1 targets do not fit slots_per_token=2" in caplog.text and "(rows 21)" in caplog.text
    trainer.train()
    with pytest.raises(ValueError, match="1 of 1 targets do not fit"):
        trainer_for(tmp_path / "none", tiny.one_pass(skip_long_targets=True), rows[-1:])


def test_a_task_far_from_copying_is_pointed_to_the_other_head(tmp_path, caplog):
    trainer_for(tmp_path, tiny.one_pass(), tiny.pair_rows(20))
    assert "can be copied from their source" in caplog.text and "decoder='autoregressive'" in caplog.text


def test_stepwise_objectives_are_refused_before_training(tmp_path):
    with pytest.raises(ValueError, match="which a lattice lacks"):
        trainer_for(tmp_path, tiny.one_pass(), tiny.repair_rows(4), objective="teacher_forcing")
