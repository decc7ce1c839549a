"""Targets go to tokens and back, whatever characters the tokenizer knew."""

import json
import shutil
import string

import pytest
import torch
import transformers
from tokenizers import normalizers

import hf_structured as hs
from tests import tiny
from tests.distributed.launching import free_port, run_together
from tests.runs import Stream, weights

TARGETS = {"a": '{"k":b<c}', "b": "tʰɪŋ ʃé", "c": "if a:\n    b\n\tc", "d ж": "x² … b", "d щ": "a ▁b ."}
ROWS = [{"source": source, "target": target} for source, target in TARGETS.items()]
QUICK = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "objective": "mle", "save_strategy": "no"}


def t5_tokenizer():
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁a", "▁b", *string.ascii_lowercase, *'.:"2', "<extra_id_0>"]
    return transformers.T5Tokenizer(vocab=[(piece, -3.0) for piece in pieces], extra_ids=1)


def folding_t5_tokenizer():
    tokenizer = t5_tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.NFKC()
    return tokenizer


def bert_tokenizer():
    pieces = ["[PAD]", "[SEP]", "[UNK]", "[CLS]", "[MASK]", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    return transformers.BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})


def model_for(tokenizer, kind="t5", **options):
    torch.manual_seed(0)
    config = tiny.config(kind, vocab_size=len(tokenizer) + 3)  # T5 has spare rows
    return hs.AutoStructuredModelForSeq2SeqLM.from_config(config, **options)


def trainer_for(folder, model, tokenizer, rows=ROWS, **settings):
    return hs.StructuredTrainer(
        model, tiny.arguments(folder, **settings), train_dataset=rows, processing_class=tokenizer
    )


def come_back(tokenizer, texts):
    return [tokenizer.decode(ids, skip_special_tokens=True) for ids in tokenizer(text_target=texts)["input_ids"]]


def train(folder, name, **settings):
    if not (folder / "base").exists():
        model_for(tokenizer := t5_tokenizer()).save_pretrained(folder / "base")
        tokenizer.save_pretrained(folder / "base")
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    files = dict.fromkeys(("train_file", "validation_file"), folder / "rows.jsonl")
    where = {"model_name_or_path": str(folder / "base"), "output_dir": folder / name}
    return hs.train(task="seq2seq", **files, **where, **QUICK | settings)


def test_a_saved_model_writes_the_characters_in_plain_transformers_too(tmp_path):
    train(tmp_path, "run", max_steps=150, learning_rate=1e-2)
    found = hs.pipeline("seq2seq", tmp_path / "run")(list(TARGETS))
    assert [entry["generated_text"] for entry in found] == list(TARGETS.values())
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "run")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run")
    outputs = model.generate(**tokenizer(list(TARGETS), padding=True, return_tensors="pt"), max_new_tokens=30)
    assert tokenizer.batch_decode(outputs, skip_special_tokens=True) == list(TARGETS.values())


@pytest.mark.parametrize(
    ("make", "kind", "targets"),
    [
        (folding_t5_tokenizer, "t5", list(TARGETS.values())),
        (t5_tokenizer, "bart", ["a{b} {ʃ"]),
        (bert_tokenizer, "bart", ["die Tür", "ʃa aʃ"]),
    ],
)
def test_targets_come_back_and_known_text_keeps_its_tokens(make, kind, targets, tmp_path):
    tokenizer, rows = make(), [{"source": "a", "target": target} for target in targets]
    before = tokenizer("a b cd <extra_id_0>"[: 6 if make is bert_tokenizer else None])["input_ids"]
    trainer = trainer_for(tmp_path, model_for(tokenizer, kind), tokenizer, rows, max_steps=1)
    trainer.train()
    trainer.save_model()
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert come_back(tokenizer, targets) == come_back(saved, targets) == targets
    assert saved("a b cd <extra_id_0>"[: 6 if make is bert_tokenizer else None])["input_ids"] == before
    assert len(transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path).lm_head.weight) == len(saved)


def test_an_untied_output_layer_keeps_its_rows(tmp_path):
    model = model_for(tokenizer := t5_tokenizer())
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    before = model.lm_head.weight.detach().clone()
    trainer_for(tmp_path, model, tokenizer)
    assert len(model.lm_head.weight) > len(before) and model.lm_head.weight[: len(before)].equal(before)


@pytest.mark.parametrize("embeddings_are_saved", [True, False])
def test_an_adapter_opens_with_the_rows_that_it_trained_on(embeddings_are_saved, tmp_path):
    peft = pytest.importorskip("peft")
    model_for(tokenizer := t5_tokenizer()).save_pretrained(tmp_path / "base")
    model = hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(tmp_path / "base")
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    trainer_for(tmp_path / "run", model, tokenizer, learning_rate=1e-2).train()
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=embeddings_are_saved)
    opened = hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(tmp_path / "adapter")
    batch = tokenizer("d ж", text_target=TARGETS["b"], return_tensors="pt")
    assert come_back(tokenizer, [TARGETS["b"]]) == [TARGETS["b"]]
    torch.testing.assert_close(opened(**batch).logits, model.eval()(**batch).logits)


@pytest.mark.parametrize("settings", [{"lora": {"r": 4}}, {"decoder": "crf", "slots_per_token": 12}])
def test_other_ways_to_train_score_as_their_saved_models(settings, tmp_path):
    scores = train(tmp_path, "run", max_steps=20, learning_rate=1e-2, **settings)
    assert hs.evaluate(tmp_path / "run", tmp_path / "rows.jsonl")["chrf"] == pytest.approx(scores["eval_chrf"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "run")
    assert come_back(tokenizer, list(TARGETS.values())) == list(TARGETS.values())


def test_a_resumed_run_and_a_second_model_get_the_same_rows(tmp_path):
    saving, tokenizer = {"save_strategy": "steps", "save_steps": 2}, t5_tokenizer()
    whole = trainer_for(tmp_path / "whole", model_for(tokenizer), tokenizer, **saving)
    whole.train()
    for used in (t5_tokenizer(), tokenizer):
        resumed = trainer_for(tmp_path / f"{used is tokenizer}", model_for(t5_tokenizer()), used, **saving)
        resumed.train(str(tmp_path / "whole" / "checkpoint-2"))
        assert weights(resumed.model).equal(weights(whole.model)) and len(used) == resumed.head.config.vocab_size


def test_a_run_stopped_in_format_2_resumes_without_them(tmp_path):
    saving = {"save_strategy": "steps", "save_steps": 2}
    whole = trainer_for(tmp_path / "whole", model_for(t5_tokenizer(), add_characters=False), t5_tokenizer(), **saving)
    whole.train()
    checkpoint = shutil.copytree(tmp_path / "whole" / "checkpoint-2", tmp_path / "stopped" / "checkpoint-2")
    config = json.loads((checkpoint / "config.json").read_text())
    del config["structured"]["add_characters"]
    config["structured"]["format_version"] = 2
    (checkpoint / "config.json").write_text(json.dumps(config))
    resumed = trainer_for(tmp_path / "stopped", model_for(t5_tokenizer()), t5_tokenizer(), **saving)
    resumed.train(True)
    assert weights(resumed.model).equal(weights(whole.model))


@pytest.mark.slow
def test_two_ranks_add_the_same_characters(tmp_path):
    run = {"max_steps": 3, "dataloader_drop_last": True, "learning_rate": 1e-2}
    alone = train(tmp_path, "alone", per_device_train_batch_size=4, **run)
    files = dict.fromkeys(("train_file", "validation_file"), str(tmp_path / "rows.jsonl"))
    recipe = {"task": "seq2seq", "model_name_or_path": str(tmp_path / "base"), **files, **QUICK, **run}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    command = ["-m", "hf_structured", "train", str(tmp_path / "recipe.yaml")]
    flags = ["--output_dir", str(tmp_path / "two"), "--per_device_train_batch_size", "2", "--ddp_backend", "gloo"]
    run_together(tmp_path, [*launch, f"--master_port={free_port()}", *command, *flags])
    together = json.loads((tmp_path / "two" / "all_results.json").read_text())
    assert together["eval_loss"] == pytest.approx(alone["eval_loss"], rel=1e-3)
    assert come_back(transformers.AutoTokenizer.from_pretrained(tmp_path / "two"), [TARGETS["c"]]) == [TARGETS["c"]]


def test_what_cannot_be_added_is_refused(tmp_path):
    rows = [{"source": "a", "target": "paris"}]
    with pytest.raises(ValueError, match=r"'paris' comes back as '<unk>'.*add_characters"):
        trainer_for(tmp_path, tiny.seq2seq(), tiny.tokenizer(), rows)
    trainer_for(tmp_path, tiny.seq2seq(add_characters=False), tiny.tokenizer(), rows)
    with pytest.raises(ValueError, match="a stream cannot be read ahead"):
        trainer_for(tmp_path, model_for(t5_tokenizer()), t5_tokenizer(), Stream(ROWS)).train()
    with pytest.raises(ValueError, match="Row 0: The target holds the model's end token"):
        trainer_for(tmp_path, tiny.seq2seq(), tiny.tokenizer(), [{"source": "a", "target": "ann </s> bob"}])
