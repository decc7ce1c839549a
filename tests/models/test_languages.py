"""Translation models: the marks of their languages, and Marian's position tables."""

import string

import pytest
import torch
import transformers
from tokenizers import normalizers

import hf_structured as hs
from tests import tiny

PAIRS = "source\ttarget\nred door\trote pforte\nold boat\taltes boot\n"
QUICK = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "objective": "mle", "save_strategy": "no"}
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
CODES = {"m2m_100": ("fra_Latn", "deu_Latn", "ita_Latn"), "mbart": ("fr_XX", "de_DE", "it_IT")}


def tokenizer_for(kind, **languages):
    pieces = [*SPECIAL, "▁", *string.ascii_lowercase]
    if kind == "mbart":
        return transformers.MBart50Tokenizer(vocab=[(piece, -1.0) for piece in pieces], **languages)
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    codes = ["eng_Latn", *CODES[kind]]
    return transformers.NllbTokenizer(vocab=vocabulary, merges=[], extra_special_tokens=codes, **languages)


def save(folder, kind, tokenizer, **ids):
    sizes = {key: value for key, value in tiny.config("bart").to_dict().items() if key.startswith(("enc", "dec", "d_"))}
    ids = ids or {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes | ids, vocab_size=128, max_position_embeddings=32)
    torch.manual_seed(0)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    (folder / "pairs.tsv").write_text(PAIRS)


def train(folder, **settings):
    files = dict.fromkeys(("train_file", "validation_file"), folder / "pairs.tsv")
    where = {"model_name_or_path": str(folder / "base"), "output_dir": folder / "run"}
    return hs.train(task="seq2seq", **files, **where, **QUICK | {"max_steps": 2} | settings)


def first_tokens(pipe):
    """Of a source, and of its output."""
    batch = pipe.tokenizer("red", return_tensors="pt")
    ids = batch["input_ids"][0, 0], pipe.model.decode(**batch)[0, 0]
    return pipe.tokenizer.convert_ids_to_tokens([*map(int, ids)])


@pytest.mark.parametrize(("kind", "settings"), [("m2m_100", {}), ("mbart", {}), ("m2m_100", {"lora": {"r": 2}})])
def test_the_languages_are_trained_saved_and_can_be_changed(kind, settings, tmp_path):
    source, target, other = CODES[kind]
    save(tmp_path, kind, tokenizer_for(kind))
    train(tmp_path, src_lang=source, tgt_lang=target, **settings)
    assert first_tokens(hs.pipeline("translation", tmp_path / "run")) == [source, target]
    assert first_tokens(hs.pipeline("translation", tmp_path / "run", tgt_lang=other)) == [source, other]
    assert hs.evaluate(tmp_path / "base", tmp_path / "pairs.tsv", src_lang=source, tgt_lang=other)["rows"] == 2
    stock = transformers.AutoTokenizer.from_pretrained(tmp_path / "run")("a", text_target="b")
    assert tokenizer_for(kind).convert_ids_to_tokens([stock["input_ids"][0], stock["labels"][0]]) == [source, target]


def test_a_tokenizers_own_target_language_starts_the_output(tmp_path):
    save(tmp_path, "m2m_100", tokenizer_for("m2m_100", tgt_lang="deu_Latn"))
    train(tmp_path)
    assert first_tokens(hs.pipeline("translation", tmp_path / "run")) == ["eng_Latn", "deu_Latn"]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run")
    assert model.generate(torch.tensor([[5, 2]]))[0, 1] == tokenizer_for("m2m_100").convert_tokens_to_ids("deu_Latn")


def test_missing_languages_and_folded_characters_are_refused(tmp_path):
    save(tmp_path, "m2m_100", tokenizer_for("m2m_100"))
    for work in (lambda: train(tmp_path), lambda: hs.pipeline("translation", tmp_path / "base")("red")):
        with pytest.raises(ValueError, match="Set src_lang and tgt_lang"):
            work()
    with pytest.raises(ValueError, match="deu_Latin"):
        train(tmp_path, src_lang="eng_Latn", tgt_lang="deu_Latin")
    folding = tokenizer_for("m2m_100", tgt_lang="deu_Latn")
    folding.backend_tokenizer.normalizer = normalizers.NFKC()
    model, rows = (
        hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(tmp_path / "base"),
        [{"source": "a", "target": "tʰ"}],
    )
    with pytest.raises(ValueError, match="'tʰ' comes back as 'th'"):
        hs.StructuredTrainer(model, tiny.arguments(tmp_path / "run"), train_dataset=rows, processing_class=folding)
    with pytest.raises(ValueError, match="tgt_lang is for NLLB"):
        hs.pipeline("translation", tiny.seq2seq(tgt_lang="de"), tiny.tokenizer())


def test_marian_is_saved_with_every_weight_that_trained(tmp_path):
    save(tmp_path, "marian", tiny.tokenizer(), **tiny.TOKEN_IDS, decoder_start_token_id=0)
    model = hs.AutoStructuredModelForSeq2SeqLM.from_pretrained(tmp_path / "base")
    args = tiny.arguments(tmp_path / "run", learning_rate=1e-2, weight_decay=0.1)
    trainer = hs.StructuredTrainer(model, args, train_dataset=tiny.pair_rows(8), processing_class=tiny.tokenizer())
    trainer.train()
    trainer.save_model()
    for auto in (hs.AutoStructuredModelForSeq2SeqLM, transformers.AutoModelForSeq2SeqLM):
        torch.testing.assert_close(auto.from_pretrained(tmp_path / "run").state_dict(), model.state_dict())
