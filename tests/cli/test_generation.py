"""The commands on a decoder-only model, and with rewards, lists and minimum Bayes risk."""

import json

import peft
import pytest
import torch

import hf_structured as hs
from hf_structured.cli.main import main
from tests import tiny
from tests.cli.workspace import QUICK, base_model, flags, write_json_lines

REWARD = f"{__name__}:holds_word"
SHORT = QUICK | {"generation_max_length": 4, "learning_rate": 1e-2}
ALPACA = [{"instruction": row["source"], "input": "lee", "output": row["references"][0]} for row in tiny.pair_rows(6)]


def holds_word(completions, completion_ids, word, **columns):
    return [text.count(own) - len(ids) / 8 for text, ids, own in zip(completions, completion_ids, word, strict=True)]


@pytest.mark.parametrize(
    ("rows", "settings", "shape"),
    [
        (tiny.chat_rows(6), {"chat_template": "plain", "lora": {"r": 2}}, "chat"),
        (tiny.prompt_rows(6), {}, "{prompt}"),
        (ALPACA, {}, "{prompt}\n"),
    ],
    ids=["chat", "prompts", "alpaca"],
)
def test_a_file_is_inspected_trained_on_scored_and_completed(rows, settings, shape, tmp_path):
    file, out = write_json_lines(tmp_path / "rows.jsonl", rows), tmp_path / "out"
    settings = {"task": "text-generation", "model_name_or_path": base_model(tmp_path / "base", "llama"), **settings}
    report = hs.inspect(train_file=file, **settings)["splits"]["train"]
    assert report["most_tokens"] > report["most_prompt_tokens"] > 1 and not report["unusable_rows"]["count"]
    trained = hs.train(train_file=file, validation_file=file, output_dir=out, objective="hinge", **settings, **SHORT)
    assert "pipeline_tag: text-generation" in (out / "README.md").read_text()
    pipe = hs.pipeline("text-generation", out, max_new_tokens=4)
    assert pipe.model.options["prompt_format"] == shape
    if "lora" in settings:
        stock, ids = peft.AutoPeftModelForCausalLM.from_pretrained(out), torch.tensor([[4, 5, 6]])
        assert stock(ids).logits.allclose(pipe.model(ids).logits)
        assert hs.AutoStructuredModelForCausalLM.from_pretrained(out)(ids, labels=ids, objective=hs.Hinge()).loss > 0

    scores = hs.evaluate(out, file, max_new_tokens=4, report=tmp_path / "report.html")
    assert scores["chrf"] == pytest.approx(trained["eval_chrf"]) and scores["chrf"] > 0
    records = hs.predict(out, file, max_new_tokens=4, top_k=4)
    for record, entries in zip(records, pipe(rows, top_k=4), strict=True):
        assert [entry["prediction"] for entry in record["top_k"]] == [entry["generated_text"] for entry in entries]
        assert record["prediction"] == entries[0]["generated_text"] and record["top_k"][0]["log_prob"] < 0
    hs.predict(out, file, tmp_path / "out.csv", max_new_tokens=4, mbr="chrf")


@pytest.mark.parametrize(
    ("task", "kind", "key"), [("text-generation", "gpt2", "prompt"), ("seq2seq", "bart", "source")]
)
def test_a_reward_by_name_trains_scores_and_reranks_without_references(task, kind, key, tmp_path, capsys):
    file = write_json_lines(tmp_path / "rows.jsonl", [{key: word, "word": "o"} for word in "abcd"])
    out, base = tmp_path / "out", base_model(tmp_path / "base", kind)
    settings = {"task": task, "model_name_or_path": base, "train_file": file, "validation_file": file, **SHORT}
    settings |= {"objective": "minimum_risk", "objective_kwargs.cost": REWARD, "output_dir": out}
    assert main(["train", *flags(**settings | {"disable_tqdm": None})]) == 0
    assert "reward" in capsys.readouterr().out
    trained = json.loads((out / "all_results.json").read_text())
    scores = hs.evaluate(out, file, reward=REWARD, max_new_tokens=4)
    assert scores == {"reward": pytest.approx(trained["eval_reward"]), "rows": 4, "truncated": 4}
    before = [hs.evaluate(base, file, reward=REWARD, max_new_tokens=4, mbr=mbr)["reward"] for mbr in (None, REWARD)]
    assert before[1] > before[0]
    with pytest.raises(ValueError, match=r"no answer to score against|target"):
        hs.evaluate(out, file)


def test_a_comparison_scores_every_branch_by_the_recipes_reward(tmp_path):
    file = write_json_lines(tmp_path / "rows.jsonl", [row | {"word": "o"} for row in tiny.prompt_rows(6)])
    settings = {"task": "text-generation", "model_name_or_path": base_model(tmp_path / "base", "llama"), **SHORT}
    settings |= {"train_file": file, "validation_file": file, "output_dir": tmp_path / "out"}
    settings |= {"objective": "ranking", "objective_kwargs": {"cost": REWARD}}
    found = hs.compare(**settings, compare={"branches": "ranking", "seeds": "1", "keep": "mle,ranking"})
    assert found["metric"] == "reward"
    for branch in found["branches"].values():
        expected = hs.evaluate(branch["models"][0], file, reward=REWARD, max_new_tokens=4)["reward"]
        assert branch["scores"] == [pytest.approx(expected)]
