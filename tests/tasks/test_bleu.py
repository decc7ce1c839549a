"""BLEU takes the tokenizer that suits the references' script, and says which."""

import pytest
import sacrebleu

import hf_structured as hs
from hf_structured.tasks import TASKS

CASES = [
    ("今天天气很好，我们去公园散步。", "今天天气很好，我们去公园跑步。", "zh"),
    ("我用 Python 和 NumPy 写了程序", "我用 Python 和 NumPy 写了代码", "zh"),
    ("今日は天気がいいので公園に行きます。", "今日は天気がいいので学校に行きます。", "char"),
    ("วันนี้อากาศดีมาก", "วันนี้อากาศดีจัง", "char"),
    ("오늘 날씨가 정말 좋아서 공원에 갑니다", "오늘 날씨가 정말 좋아서 학교에 갑니다", "13a"),
    ("We flew to the city of 北京 in May.", "We flew to the city of 北京 in June.", "13a"),
    ("Das Café öffnet morgen um neun.", "Das Café öffnet morgen um zehn.", "13a"),
]


@pytest.mark.parametrize(("output", "reference", "tokenizer"), CASES)
def test_the_score_its_signature_and_the_cost_are_sacrebleus(output, reference, tokenizer):
    metric = sacrebleu.BLEU(tokenize=tokenizer)
    expected, scores = (
        metric.corpus_score([output], [[reference]]).score,
        TASKS["seq2seq"].score([output], [[reference]]),
    )
    assert scores["bleu"] == pytest.approx(expected) and expected > 40
    assert scores["bleu_signature"] == str(metric.get_signature())
    smoothed = sacrebleu.sentence_bleu(output, [reference], smooth_method="add-k", tokenize=tokenizer).score
    assert hs.BLEU().against(output, [reference]) == pytest.approx(1 - smoothed / 100)


def test_the_signature_tells_of_uneven_references_and_a_cost_can_name_its_tokenizer():
    scores = TASKS["seq2seq"].score(["a b", "c"], [["a b", "a"], ["c"]])
    assert scores["bleu_signature"].startswith("nrefs:var|case:mixed|eff:no|tok:13a|smooth:exp|version:")
    output, reference, _ = CASES[0]
    assert hs.BLEU(tokenize="13a").against(output, [reference]) == 1
    with pytest.raises(ValueError, match="Unknown tokenizer of BLEU: 'chinese'"):
        hs.BLEU(tokenize="chinese")
