"""Tiny models, a word-level tokenizer and synthetic toy tasks. Nothing here is downloaded."""

import random

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import hf_structured as hs

WORDS = ["a", "b", "c", "d", "ann", "bob", "lee", "rome", "oslo", "city"]
VOCABULARY = ["<pad>", "</s>", "<unk>", "<s>", *WORDS]
TAGS = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
SPAN_LABELS = ["O", "LOC", "PER"]
CLASSES = ["none", "person", "place"]
TOKEN_IDS = {"pad_token_id": 0, "eos_token_id": 1}

FAILS_ON_5_17 = pytest.mark.xfail(transformers.__version__.startswith("5.17."), reason="see Limits in the README")


def tokenizer(opening=False):
    backend = Tokenizer(models.WordLevel({token: i for i, token in enumerate(VOCABULARY)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>" if opening else "$A </s>", special_tokens=[("<s>", 3), ("</s>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>", cls_token="<s>"
    )


def config(kind, **overrides):
    """A dropout-free config of one layer and width 32."""
    encoder = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    bert = {**encoder, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "max_position_embeddings": 64}
    bart = {
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("layers", 1), ("ffn_dim", 64))},
        **{"encoder_attention_heads": 2, "decoder_attention_heads": 2, "d_model": 32, "dropout": 0.0},
        **{"max_position_embeddings": 64, "init_std": 0.15, "decoder_start_token_id": 0, "forced_eos_token_id": None},
    }
    llama = {**encoder, "num_key_value_heads": 1, "max_position_embeddings": 64, "initializer_range": 0.15}
    llama |= {"bos_token_id": 3}
    settings = {
        "bert": bert,
        "roberta": bert,
        "deberta-v2": bert,
        "distilbert": {"dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 64, "dropout": 0.0},
        "modernbert": {**encoder, "bos_token_id": 3, "cls_token_id": 3, "sep_token_id": 1},
        "t5": {
            **{"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2},
            **{"dropout_rate": 0.0, "decoder_start_token_id": 0},
        },
        "bart": {**bart, "bos_token_id": 0},
        "pegasus": {**bart, "scale_embedding": True},
        "gpt2": {
            **{"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 64, "bos_token_id": 3},
            **{"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "initializer_range": 0.15},
        },
        **dict.fromkeys(("llama", "qwen2"), llama),
    }[kind]
    return transformers.AutoConfig.for_model(
        kind, **{"vocab_size": len(VOCABULARY), **TOKEN_IDS, **settings, **overrides}
    )


def tagger(kind="bert", labels=TAGS, seed=0, **options):
    torch.manual_seed(seed)
    return hs.AutoStructuredModelForTokenClassification.from_config(config(kind), id2label=labels, **options).eval()


def seq2seq(kind="t5", seed=0, **options):
    torch.manual_seed(seed)
    return hs.AutoStructuredModelForSeq2SeqLM.from_config(config(kind), **options).eval()


def causal(kind="llama", seed=0, **options):
    torch.manual_seed(seed)
    return hs.AutoStructuredModelForCausalLM.from_config(config(kind), **options).eval()


def classifier(kind="bert", labels=CLASSES, seed=0, **options):
    torch.manual_seed(seed)
    return hs.AutoStructuredModelForSequenceClassification.from_config(config(kind), id2label=labels, **options).eval()


def tagged_rows(count, seed=0):
    phrases = [
        *(([word], ["O"]) for word in "abcd"),
        (["ann"], ["B-PER"]),
        (["bob", "lee"], ["B-PER", "I-PER"]),
        (["rome"], ["B-LOC"]),
        (["oslo", "city"], ["B-LOC", "I-LOC"]),
    ]
    rng = random.Random(seed)
    rows = [rng.choices(phrases, k=rng.randint(1, 5)) for _ in range(count)]
    return [{"tokens": [w for p in row for w in p[0]], "tags": [t for p in row for t in p[1]]} for row in rows]


def span_model(kind="bert", labels=SPAN_LABELS, seed=0, **options):
    torch.manual_seed(seed)
    return hs.AutoStructuredModelForSpanClassification.from_config(config(kind), id2label=labels, **options).eval()


def span_rows(count, seed=0):
    """A place may hold a person, and a person a place."""
    phrases = {
        **{word: [] for word in "ab"},
        "ann": [(0, 1, "PER")],
        "bob lee city": [(0, 3, "LOC"), (0, 2, "PER")],
        "c rome": [(0, 2, "PER"), (1, 2, "LOC")],
    }
    rng, rows = random.Random(seed), []
    for _ in range(count):
        words, spans = [], []
        for phrase in rng.choices(list(phrases), k=rng.randint(1, 3)):
            spans += [{"start": len(words) + a, "end": len(words) + b, "label": kind} for a, b, kind in phrases[phrase]]
            words += phrase.split()
        rows.append({"tokens": words, "spans": spans})
    return rows


def pair_rows(count, seed=0):
    """The source's first word decides the target."""
    targets = {"a": "ann", "b": "bob lee", "c": "oslo city rome", "d": "rome ann"}
    rng = random.Random(seed)
    sources = [[rng.choice("abcd"), *["city"] * rng.randint(0, 3)] for _ in range(count)]
    return [{"source": " ".join(words), "references": [targets[words[0]]]} for words in sources]


def prompt_rows(count, seed=0):
    return [{"prompt": f"{row['source']} lee ", "completion": row["references"][0]} for row in pair_rows(count, seed)]


def chat_rows(count, seed=0):
    turns = (("user", "prompt"), ("assistant", "completion"))
    return [
        {"messages": [{"role": who, "content": row[key]} for who, key in turns]} for row in prompt_rows(count, seed)
    ]


def one_pass(kind="t5", seed=0, **options):
    return seq2seq(kind, seed, decoder="crf", **options)


def repair_rows(count, seed=0):
    """The target is the source with one word replaced, one dropped and one inserted."""
    edits = {"a": "a", "b": "b", "c": "ann", "d": "", "city": "oslo city"}
    rng = random.Random(seed)
    sources = [["a", *rng.choices(list(edits), k=rng.randint(1, 4))] for _ in range(count)]
    return [{"source": " ".join(s), "references": [" ".join(edits[w] for w in s if edits[w])]} for s in sources]


def labelled_rows(count, seed=0):
    cues = {"none": "a", "person": "ann", "place": "rome"}
    rng = random.Random(seed)
    labels = rng.choices(CLASSES, k=count)
    return [
        {"text": " ".join([cues[label], *rng.choices("bcd", k=rng.randint(0, 3))]), "label": label} for label in labels
    ]


HEADS = {
    "tagger": (tagger, tagged_rows),
    "decoder": (seq2seq, pair_rows),
    "classifier": (classifier, labelled_rows),
    "lattice": (one_pass, repair_rows),
    "chart": (span_model, span_rows),
}


def arguments(output_dir, **settings):
    defaults = {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True, "report_to": "none", "max_steps": 4}
    if not hasattr(transformers.TrainingArguments, "activation_checkpointing"):  # its name in 5.17
        settings = {key.replace("activation_check", "gradient_check"): value for key, value in settings.items()}
    return hs.StructuredTrainingArguments(str(output_dir), **{**defaults, **settings})
