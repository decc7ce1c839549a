"""Tiny generators in float64, and an oracle that asks only the stock model's uncached forward."""

import itertools

import torch
import transformers

import hf_structured as hs
from hf_structured.spaces.context import Context
from hf_structured.spaces.decoder.space import DecoderSpace
from tests import tiny

END = 1
SOURCES = [[2, 3, 3, 2, 1], [3, 1], [2, 2, 1]]


def config(kind, **overrides):
    """Two decoder layers, so that what one layer hands the next is tested too."""
    is_t5 = kind.endswith("t5")
    settings = tiny.config("t5" if is_t5 else "pegasus" if kind == "pegasus" else "bart").to_diff_dict()
    settings = {key: value for key, value in settings.items() if key not in ("model_type", "transformers_version")}
    layers = {"num_layers": 2, "num_decoder_layers": 2} if is_t5 else {"decoder_layers": 2, "decoder_layerdrop": 0.0}
    quiet = {} if is_t5 else {"attention_dropout": 0.0, "encoder_layerdrop": 0.0, "forced_eos_token_id": None}
    if not is_t5:
        settings["init_std"] = 0.3  # or every source gives the same output
    if kind == "m2m_100":  # it gives the pad token no position, so that token cannot be the start
        settings["pad_token_id"] = 13
    return transformers.AutoConfig.for_model(kind, **{**settings, **layers, **quiet, **overrides})


def causal_config(kind, **overrides):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    sizes |= {"vocab_size": 14, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": END}
    sizes |= {"max_position_embeddings": 64, "initializer_range": 0.3, "init_std": 0.3}
    defaults = transformers.AutoConfig.for_model(kind)
    special = {"num_key_value_heads": 1, "head_dim": 16, "word_embed_proj_dim": 32, "ffn_dim": 64}
    special |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    special |= {key: 0.0 for key in vars(defaults) if key.endswith(("dropout", "pdrop"))}
    return transformers.AutoConfig.for_model(
        kind, **sizes | {key: value for key, value in special.items() if hasattr(defaults, key)} | overrides
    )


def model(kind="t5", normalization="local", seed=0, **overrides):
    torch.manual_seed(seed)
    if not transformers.AutoConfig.for_model(kind).is_encoder_decoder:
        settings = {key: overrides.pop(key) for key in ("attn_implementation",) if key in overrides}
        made = hs.AutoStructuredModelForCausalLM.from_config(
            causal_config(kind, **overrides), normalization=normalization, **settings
        )
        return made.double().eval()
    made = hs.AutoStructuredModelForSeq2SeqLM.from_config(config(kind, **overrides), normalization=normalization)
    if kind.endswith("t5"):  # a new T5 only repeats its input
        made.get_input_embeddings().weight.data *= 0.2
        made.get_decoder().final_layer_norm.weight.data.normal_(0, 6)
    return made.double().eval()


def padded(rows, fill=-100):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, fill)


def inputs(sources=SOURCES):
    return {"input_ids": padded(sources, 0), "attention_mask": padded([[1] * len(row) for row in sources], 0)}


def generated(model, source, **settings):
    """What the stock `generate` writes for one unpadded source, each output up to its end token."""
    ends = torch.tensor(settings.get("eos_token_id", model.generation_config.eos_token_id))
    found = model.generate(**inputs([source]), **settings)[:, 1 if model.config.is_encoder_decoder else len(source) :]
    is_end = torch.isin(found, ends).long()
    return listed(found.masked_fill(is_end.cumsum(1) > is_end, -100))


def space(model, limits, sources=SOURCES, seed=0):
    context = Context(generator=torch.Generator().manual_seed(seed))
    return DecoderSpace(model.read_batch(inputs(sources), None)[0], model.traits, torch.tensor(limits), context)


def listed(outputs):
    return [tuple(token for token in output if token != -100) for output in outputs.tolist()]


def step_scores(model, source, outputs):
    """`[outputs, length, size]`: each token's score at each position of `outputs`, for one unpadded source."""
    if model.config.is_encoder_decoder:
        given = {"input_ids": torch.tensor([source] * len(outputs))}
        given["decoder_input_ids"], skipped = padded([[0, *output[:-1]] for output in outputs], 0), 0
    else:
        given, skipped = inputs([[*source, *output[:-1]] for output in outputs]), len(source) - 1
    logits = model.stock_class.forward(model, **given, use_cache=False).logits[:, skipped:]
    return logits.log_softmax(-1) if model.options["normalization"] == "local" else logits


def scores(model, source, outputs):
    tokens = padded(outputs)
    picked = step_scores(model, source, outputs).gather(2, tokens.clamp(min=0)[..., None])[..., 0]
    return (picked * (tokens != -100)).sum(1)


def all_outputs(size, limit):
    """Every output that ends with the end token, or at the limit."""
    every = (output for n in range(1, limit + 1) for output in itertools.product(range(size), repeat=n))
    return [output for output in every if END not in output[:-1] and (output[-1] == END or len(output) == limit)]


def hamming(output, gold):
    return sum(a != b for a, b in itertools.zip_longest(output, gold))
