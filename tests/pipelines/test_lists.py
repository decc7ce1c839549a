"""n-best lists and minimum Bayes risk from every generator's pipeline, and the pipeline of a decoder-only model."""

import math

import pytest
import sacrebleu
import torch
import transformers

import hf_structured as hs
from tests import decoders, tiny
from tests.objectives.worlds import hamming, levenshtein

TEXTS = ["a b", "rome city ann lee d", "c", "bob lee oslo"]
MODELS = {"autoregressive": lambda: decoders.model("pegasus"), "one_pass": tiny.one_pass, "causal": tiny.causal}


@pytest.fixture(params=MODELS)
def pipe(request):
    model = MODELS[request.param]()
    return hs.pipeline(model.task, model, tiny.tokenizer(), max_new_tokens=6)


def heads_list(pipe, text, k):
    """The head's own list for one text: ids, texts and scores."""
    ids = torch.tensor([pipe.preprocess(text).features["input_ids"]])
    found = pipe.model.k_best(k, input_ids=ids, max_new_tokens=6)
    outputs, scores = decoders.listed(found.tokens[0]), getattr(found, "scores", found.log_probs)[0].tolist()
    return outputs, [pipe.tokenizer.decode(ids, skip_special_tokens=True) for ids in outputs], scores


def k_best(pipe, text, k):
    """The same, with only the first output of each text."""
    outputs, texts, scores = heads_list(pipe, text, k)
    firsts = sorted({texts.index(one) for one in texts})
    return [[values[place] for place in firsts] for values in (outputs, texts, scores)]


@pytest.mark.parametrize("mbr", [None, "chrf"])
def test_a_text_in_several_tokenizations_is_listed_once_with_its_best_score(pipe, mbr):
    repeats = 0
    for text, entries in zip(TEXTS, pipe(TEXTS, top_k=6, num_beams=6, mbr=mbr), strict=True):
        _, texts, scores = heads_list(pipe, text, 6)
        best = {one: max(score for other, score in zip(texts, scores, strict=True) if other == one) for one in texts}
        assert len(entries) == len(best)
        assert {entry["generated_text"]: entry["score"] for entry in entries} == pytest.approx(best, abs=1e-4)
        repeats += len(texts) - len(best)
    assert repeats


def test_a_list_begins_with_the_prediction_and_is_the_same_in_a_batch(pipe):
    lists = pipe(TEXTS, num_return_sequences=4, batch_size=3)
    for text, entries in zip(TEXTS, lists, strict=True):
        _, texts, scores = k_best(pipe, text, 4)
        assert [entry["generated_text"] for entry in entries] == texts and scores == sorted(scores, reverse=True)
        assert [entry["score"] for entry in entries] == pytest.approx(scores, abs=1e-4)
        assert 0 < sum(math.exp(entry["log_prob"]) for entry in entries) <= 1
        assert pipe(text) == [{key: entries[0][key] for key in entries[0].keys() - {"score", "log_prob"}}]
    assert [entry["generated_text"] for entry in pipe(TEXTS[-1], top_k=4)] == texts


@pytest.mark.parametrize("cost", ["edit_distance", hs.Hamming(), "chrf"], ids=["edits", "hamming", "chrf"])
def test_minimum_bayes_risk_is_the_least_expected_cost_against_the_list(pipe, cost):
    changed = 0
    for text, entries in zip(TEXTS, pipe(TEXTS, mbr=cost, num_beams=6, top_k=6), strict=True):
        outputs, texts, scores = k_best(pipe, text, 6)
        items, oracle = (texts, chrf_cost) if cost == "chrf" else (outputs, hamming)
        oracle, shares = levenshtein if cost == "edit_distance" else oracle, torch.tensor(scores).softmax(0).tolist()
        risks = [sum(p * oracle(item, other) for p, other in zip(shares, items, strict=True)) for item in items]
        assert [entry["risk"] for entry in entries] == pytest.approx(sorted(risks), abs=1e-4)
        best = texts[risks.index(min(risks))]
        assert entries[0]["generated_text"] == best == pipe(text, mbr=cost, num_beams=6)[0]["generated_text"]
        changed += risks != sorted(risks)
    assert changed


def chrf_cost(text, other):
    return 0 if text == other else 1 - sacrebleu.sentence_chrf(text, [other]).score / 100


def test_a_reward_reranks_the_list_and_reads_the_row(pipe):
    def is_wanted(completions, wanted, **columns):
        return [text == own for text, own in zip(completions, wanted, strict=True)]

    texts = k_best(pipe, "a b", 8)[1]
    row = {"prompt" if pipe.task == "text-generation" else "source": "a b", "wanted": texts[-1]}
    assert texts[-1] != texts[0]
    assert [(entry["generated_text"], entry["risk"]) for entry in pipe(row, mbr=is_wanted)] == [(texts[-1], -1)]


def test_a_stock_decoder_only_model_completes_texts_and_conversations():
    ours, words = tiny.causal("gpt2"), tiny.tokenizer(opening=True)
    stock = transformers.AutoModelForCausalLM.from_config(tiny.config("gpt2")).eval()
    stock.load_state_dict(ours.state_dict())
    pipe = hs.pipeline("text-generation", stock, words, max_new_tokens=4, num_beams=1, chat_template="plain")
    prompts = [words(text)["input_ids"][:-1] for text in TEXTS]  # without the end token that the tokenizer adds
    expected = [decoders.generated(stock, prompt, max_new_tokens=4)[0] for prompt in prompts]
    marks = [{} if 1 in ids else {"truncated": True} for ids in expected]
    expected = [words.decode(ids, skip_special_tokens=True) for ids in expected]
    assert pipe(TEXTS) == [[{"generated_text": text} | mark] for text, mark in zip(expected, marks, strict=True)]
    assert len(set(expected)) > 1
    assert pipe(TEXTS[0], return_full_text=True) == [{"generated_text": TEXTS[0] + expected[0]} | marks[0]]

    chat = [{"role": "user", "content": "a b"}]
    (reply,) = pipe(chat)
    assert pipe([chat, chat]) == [[reply]] * 2
    whole = pipe(chat, return_full_text=True)[0]["generated_text"]
    assert whole == [*chat, {"role": "assistant", "content": reply["generated_text"]}]
    with pytest.raises(ValueError, match="nothing to answer"):
        pipe(whole)
