"""The languages of a model whose tokenizer marks each text with one: NLLB, mBART and M2M100."""

from collections.abc import Collection

from transformers import PreTrainedTokenizerBase

from ....messages import unknown
from ....models.head import Head, Options

_MARKING = {"NllbTokenizer", "MBartTokenizer", "MBart50Tokenizer", "M2M100Tokenizer"}
_SIDES = ("src_lang", "tgt_lang")


def marks_languages(tokenizer: PreTrainedTokenizerBase | None) -> bool:
    return any(kind.__name__ in _MARKING for kind in type(tokenizer).__mro__)


def adopt_languages(tokenizer: PreTrainedTokenizerBase, options: Options) -> None:
    """Note the languages that the user gave the tokenizer. Left alone, it takes English for both."""
    if marks_languages(tokenizer) and tokenizer.tgt_lang:
        is_chosen = tokenizer.tgt_lang != tokenizer.src_lang or tokenizer.init_kwargs.get("tgt_lang")
        options |= {side: options[side] or getattr(tokenizer, side) for side in _SIDES if is_chosen}


def require_languages(tokenizer: PreTrainedTokenizerBase, options: Options) -> None:
    if marks_languages(tokenizer) and (missing := [side for side in _SIDES if not options[side]]):
        example = next(iter(_codes(tokenizer)), "eng_Latn")
        raise ValueError(
            f"This model marks each text with its language. Set {' and '.join(missing)}, to a code such as {example}."
        )


def set_languages(tokenizer: PreTrainedTokenizerBase, options: Options) -> None:
    """Before each use, since two pipelines may share a tokenizer."""
    for side in _SIDES:
        if (code := options[side]) and code != getattr(tokenizer, side, None):
            if not marks_languages(tokenizer):
                raise ValueError(f"{side} is for NLLB, mBART and M2M100. Give this model a source_prefix instead.")
            if code not in _codes(tokenizer):
                raise unknown(f"{side}:", code, _codes(tokenizer))
            setattr(tokenizer, side, code)


def start_in_language(model: Head, tokenizer: PreTrainedTokenizerBase | None) -> None:
    """Make the model's outputs begin with the mark of its `tgt_lang`, under the stock `generate` too."""
    if tokenizer is None:
        return
    set_languages(tokenizer, model.options)
    if model.options["tgt_lang"] and not model.traits.exact:
        first, last = tokenizer(text_target="")["input_ids"]
        if first != tokenizer.eos_token_id:
            model.generation_config.forced_bos_token_id = first
        elif model.config.model_type == "mbart":  # the first mBART puts the mark last, and starts its decoder with it
            model.config.decoder_start_token_id = model.generation_config.decoder_start_token_id = last


def _codes(tokenizer: PreTrainedTokenizerBase) -> Collection[str]:
    if hasattr(tokenizer, "lang_code_to_id"):
        return tokenizer.lang_code_to_id
    return [token for token in tokenizer.get_added_vocab() if token[0].isalpha()]
