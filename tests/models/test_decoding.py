"""`decode` and `k_best` against the stock `generate`, setting by setting of the generation config."""

import random

import pytest
import torch

from tests import decoders, tiny
from tests.decoders import END, listed

RNG = random.Random(0)
SOURCES = [[*RNG.choices(range(2, 8), k=RNG.randint(1, 5)), END] for _ in range(4)]
SETTINGS = [
    {"max_length": 8, "max_new_tokens": None},
    {"min_length": 7, "eos_token_id": [2, 4]},
    {"min_new_tokens": 6, "eos_token_id": [2, 4]},
    {"eos_token_id": [3, 4, 6]},
    {"no_repeat_ngram_size": 2},
    {"encoder_no_repeat_ngram_size": 1, "max_new_tokens": 4},
    {"repetition_penalty": 3.0},
    {"encoder_repetition_penalty": 3.0},
    {"bad_words_ids": [[2], [3, 3], [4, 4], [5, 5], [6]]},
    {"suppress_tokens": [0, 2, 3, 4]},
    {"begin_suppress_tokens": [0, 2, 3, 4, 5]},
    {"sequence_bias": [[[5], 4.0], [[5, 5], -9.0]]},
    {"forced_eos_token_id": END, "min_new_tokens": 9},
    {"exponential_decay_length_penalty": (1, 1.8), "min_new_tokens": 2},
    {"suppress_tokens": [2, 3, 4], "renormalize_logits": True},
    {"length_penalty": 3.0, "early_stopping": True, "eos_token_id": [END, 3, 4]},
    {"length_penalty": 3.0, "early_stopping": "never", "eos_token_id": [END, 3, 4]},
]


@pytest.fixture(scope="module", params=["bart", "llama"])
def shared(request):
    model = decoders.model(request.param, vocab_size=8)
    return model, listed(model.decode(**decoders.inputs(SOURCES), max_new_tokens=9, num_beams=3))


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: "+".join(settings))
def test_a_saved_setting_gives_what_generate_gives(shared, settings, monkeypatch):
    model, plain = shared
    settings = {"max_new_tokens": 9, **settings}
    given = listed(model.decode(**decoders.inputs(SOURCES), **settings, num_beams=3))
    for key, value in settings.items():
        monkeypatch.setattr(model.generation_config, key, value)
    for width in (1, 3):
        expected = [decoders.generated(model, source, num_beams=width)[0] for source in SOURCES]
        assert listed(model.decode(**decoders.inputs(SOURCES), num_beams=width)) == expected
    assert given == expected != plain


def test_a_summarisers_config_with_a_forced_first_token():
    model = decoders.model("bart", vocab_size=8)
    settings = {"forced_bos_token_id": 2, "forced_eos_token_id": END, "min_length": 6, "max_length": 11}
    settings |= {"no_repeat_ngram_size": 2, "length_penalty": 2.0, "early_stopping": True, "num_beams": 4}
    model.generation_config.update(**settings, begin_suppress_tokens=[3, 4])
    assert listed(model.decode(**decoders.inputs(SOURCES))) == [decoders.generated(model, row)[0] for row in SOURCES]


@torch.no_grad()
def test_a_list_has_the_scores_of_generate_and_the_models_log_probabilities(shared):
    model, settings = shared[0], {"max_new_tokens": 6, "num_beams": 4, "repetition_penalty": 1.5}
    found = model.k_best(3, **decoders.inputs(SOURCES), **settings)
    for row, source in enumerate(SOURCES):
        assert listed(found.tokens[row]) == decoders.generated(model, source, **settings, num_return_sequences=3)
        details = {"num_return_sequences": 3, "return_dict_in_generate": True, "output_scores": True}
        scores = model.generate(**decoders.inputs([source]), **settings, **details).sequences_scores
        torch.testing.assert_close(found.scores[row].float(), scores, atol=1e-4, rtol=0)
        expected = decoders.scores(model, source, listed(found.tokens[row]))
        torch.testing.assert_close(found.log_probs[row], expected, atol=1e-4, rtol=0)
    assert model.k_best(6, **decoders.inputs(SOURCES), max_new_tokens=3).scores.shape == (4, 6)
    with pytest.raises(ValueError, match="A beam of 2 cannot list 3"):
        model.k_best(3, **decoders.inputs(SOURCES), num_beams=2)


def test_what_is_not_followed_is_named_once(caplog):
    model, one_pass = decoders.model("llama"), tiny.one_pass()
    model.generation_config.update(do_sample=True, stop_strings=["a"], no_repeat_ngram_size=2, num_beam_groups=1)
    one_pass.generation_config.no_repeat_ngram_size = 3
    caplog.clear()
    for each in (model, model, one_pass):
        each.decode(**decoders.inputs(), max_new_tokens=2)
    said = [record.getMessage().partition("config: ")[2] for record in caplog.records if "decode" in record.message]
    assert said == ["do_sample=True, stop_strings=['a'].", "no_repeat_ngram_size=3."]


def test_a_prompt_beyond_max_length_is_refused():
    model = decoders.model("gpt2")
    model.generation_config.max_length = 4
    with pytest.raises(ValueError, match=r"included.*Set max_new_tokens"):
        model.decode(**decoders.inputs())
    assert model.decode(**decoders.inputs(), max_new_tokens=2).shape[1] <= 2
