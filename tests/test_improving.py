"""docs/improving.md, run from top to bottom, with a small encoder of random weights in place of the download."""

import json
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
import transformers

import hf_structured as hs
from hf_structured.demo.samples import tagged_sentences
from tests import tiny
from tests.commands import output_of

PAGE = (Path(__file__).parent.parent / "docs" / "improving.md").read_text(encoding="utf-8")


def encoder(folder):
    counts = Counter((tagged_sentences(300, False) + tagged_sentences(300, True)).lower().split())
    words = sorted(word for word in counts if counts[word] > 5)  # a rare name's random embedding would only mislead
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    transformers.set_seed(0)
    transformers.AutoModel.from_config(tiny.config("bert", vocab_size=len(vocabulary))).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return f"{folder} --learning_rate 1e-2"


@pytest.mark.slow
def test_the_page_goes_round_the_loop(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, printed = PAGE.replace("google/bert_uncased_L-2_H-128_A-2", encoder("encoder")), {}
    page, names = page.replace("epochs 10", "epochs 20"), {}  # random weights need longer
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        _, *words = shlex.split(code.replace("\\\n", " ").splitlines()[0])
        printed[words[-1]] = output_of(capsys, *words)
        if words[0] == "predict":  # what a person does in the tool
            rows = [json.loads(line) for line in Path(words[-1]).read_text().splitlines()]
            assert len(rows) == 2
            rows[0]["label"] = [[0, rows[0]["text"].index(" "), "FIXED"]]
            Path(words[-1]).write_text("".join(json.dumps(row) + "\n" for row in rows))

    assert "unseen" in printed["errors.html"] and "Confusion matrix" in Path("errors.html").read_text(encoding="utf-8")
    worst = json.loads(Path("suspects.jsonl").read_text().splitlines()[0])
    assert not worst["given"] and [(span["text"], span["label"]) for span in worst["suggested"]] == [("Oslo", "LOC")]
    assert "152 rows" in printed["runs/second"]
    assert "B-FIXED" in hs.pipeline("ner", "runs/second").model.labels
    assert hs.evaluate("runs/final", "dev.conll")["precision"] >= 0.99
    text = "Paris Airlines hired Dr Kalo on Monday ."
    assert [entity["entity_group"] for entity in hs.pipeline("ner", "runs/dates")(text)] == ["ORG", "PER", "DATE"]
