"""Every head on every family of tiny backbones: `auto`, saving, loading and predicting, or a refusal of one line."""

import re

import pytest
import torch
import transformers

import hf_structured as hs
from tests import runs, tiny
from tests.pages import ROOT
from tests.serving.models import approximately

BERT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
BERT |= {"max_position_embeddings": 128}
BART = {key: value for key, value in tiny.config("bart").to_dict().items() if key.startswith(("enc", "dec", "d_"))}
BART |= {"max_position_embeddings": 128, "forced_eos_token_id": None}
T5 = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
LLAMA = BERT | {"num_key_value_heads": 1, "head_dim": 16}
FAMILIES = {  # as the manual names them
    "BERT": ("bert", BERT),
    "DistilBERT": ("distilbert", {"dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 64}),
    "RoBERTa": ("roberta", BERT),
    "XLM-R": ("xlm-roberta", BERT),
    "ALBERT": ("albert", BERT),
    "ELECTRA": ("electra", BERT),
    "DeBERTa-v2": ("deberta-v2", BERT | {"pooler_hidden_size": 32}),
    "ModernBERT": ("modernbert", BERT | {"cls_token_id": 3, "sep_token_id": 1}),
    "Longformer": ("longformer", BERT | {"attention_window": 8}),
    "CANINE": ("canine", BERT | {"num_hash_buckets": 128}),
    "T5": ("t5", T5),
    "mT5": ("mt5", T5),
    "BART": ("bart", BART),
    "Marian": ("marian", BART),
    "Pegasus": ("pegasus", BART),
    "GPT-2": ("gpt2", {"n_embd": 32, "n_layer": 1, "n_head": 2}),
    "Llama": ("llama", LLAMA),
    "Qwen3": ("qwen3", LLAMA),
}
HEADS = {  # as the manual names them: the task, the Auto class, its options and the rows
    "tagger": ("ner", "TokenClassification", {"id2label": tiny.TAGS}, tiny.tagged_rows),
    "span model": ("span-classification", "SpanClassification", {"id2label": tiny.SPAN_LABELS}, tiny.span_rows),
    "classifier": ("text-classification", "SequenceClassification", {"id2label": tiny.CLASSES}, tiny.labelled_rows),
    "seq2seq": ("seq2seq", "Seq2SeqLM", {}, tiny.pair_rows),
    "one-pass": ("seq2seq", "Seq2SeqLM", {"decoder": "crf"}, tiny.repair_rows),
    "decoder-only": ("text-generation", "CausalLM", {}, tiny.prompt_rows),
}


def documented():
    """For each family in the manual's table, the heads that it is said to take."""
    section = (
        (ROOT / "docs" / "models.md").read_text(encoding="utf-8").partition("## Backbones")[2].partition("\n## ")[0]
    )
    rows = re.findall(r"^\| (.+) \| (.+) \|$", section, re.MULTILINE)[1:]
    return {family: heads.split(", ") for families, heads in rows for family in families.split(", ")}


def test_the_manual_lists_the_tested_families_and_heads():
    assert documented().keys() == FAMILIES.keys()
    assert {head for heads in documented().values() for head in heads} == HEADS.keys()


def trainer_on(family, head, folder):
    (kind, sizes), (_, name, options, rows) = FAMILIES[family], HEADS[head]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tiny.VOCABULARY), bos_token_id=3, **tiny.TOKEN_IDS, **sizes
    )
    stock = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModel
    stock.from_config(config).save_pretrained(folder / "base")
    model = getattr(hs, f"AutoStructuredModelFor{name}").from_pretrained(folder / "base", **options)
    settings = {"objective": "auto", "max_steps": 3, "learning_rate": 1e-3, "generation_max_length": 6}
    if head == "classifier":  # its `auto` has no switch
        settings |= {"mle_steps": 0.2, "adversarial_step": 0.1}
    if head in ("seq2seq", "decoder-only"):  # nor has theirs, without a cost
        settings["objective_kwargs"] = {"cost": "bleu"}
    args = tiny.arguments(folder / "out", **settings | ({"adversarial_step": 0} if family == "CANINE" else {}))
    return hs.StructuredTrainer(model, args, train_dataset=rows(8), processing_class=tiny.tokenizer(opening=True))


@pytest.mark.slow
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_it_works_as_the_manual_says_or_is_refused_at_once(tmp_path, family, head):
    if head not in documented()[family]:
        with pytest.raises(ValueError, match=r"\A.{1,200}\Z"):
            trainer_on(family, head, tmp_path)
        return
    trainer, (task, _, _, rows) = trainer_on(family, head, tmp_path), HEADS[head]
    before = runs.weights(trainer.model)
    trainer.train()
    assert not runs.weights(trainer.model).equal(before)
    assert trainer.phases.phase(2, 3) == 1
    trainer.save_model()
    saved = hs.pipeline(task, tmp_path / "out")
    again = hs.StructuredTrainer(saved.model, trainer.args, processing_class=saved.tokenizer)
    trained, loaded = (each.predict(rows(4, seed=1)) for each in (trainer, again))
    assert loaded.predictions.tolist() == trained.predictions.tolist()
    assert loaded.metrics["test_loss"] == pytest.approx(trained.metrics["test_loss"], rel=1e-5)
    texts = ["ann a rome", "b"]
    assert saved(texts) == approximately(hs.pipeline(task, trainer.model, trainer.processing_class)(texts))
