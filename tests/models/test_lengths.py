"""A generator's limits on what it reads and writes."""

import json
import random

import pytest
import torch
import transformers

import hf_structured as hs
from hf_structured.spaces.context import Context
from tests import tiny
from tests.runs import Stream, trained, trainer_for

TASKS = {"decoder": "seq2seq", "causal": "text-generation"}


def endless(head, **options):
    """A model that never writes its end token."""
    auto = hs.AutoStructuredModelForSeq2SeqLM if head == "decoder" else hs.AutoStructuredModelForCausalLM
    torch.manual_seed(0)
    config = tiny.config("t5") if head == "decoder" else tiny.config("llama", max_position_embeddings=512)
    model = auto.from_config(config, **options)
    model.generation_config.suppress_tokens = [0, 1, 2, 3]
    return model


def long_row(words):
    return {"source": "a", "references": [" ".join(random.Random(0).choices(tiny.WORDS, k=words))]}


@pytest.mark.parametrize(("head", "words"), [("decoder", 79), ("causal", 299)])
@pytest.mark.parametrize("kind", [list, Stream])
def test_a_saved_model_has_room_for_its_longest_target(head, words, kind, tmp_path):
    model = endless(head)
    model.generation_config.max_length = 30 if kind is Stream else None  # as a pretrained model's may be
    trained(tmp_path, head, model, kind([long_row(2), long_row(words)]), max_steps=1).save_model()
    (found,) = hs.pipeline(TASKS[head], tmp_path)("a", num_beams=1)
    assert found["truncated"] and len(found["generated_text"].split()) == (words + 1) * 3 // 2
    assert transformers.GenerationConfig.from_pretrained(tmp_path).max_new_tokens == (words + 1) * 3 // 2


def test_the_limit_is_known_before_the_first_step_and_keeps_a_long_sources_own(tmp_path):
    trainer = trainer_for(tmp_path, "decoder", endless("decoder"), [long_row(39)], [long_row(99)])
    pipe = hs.pipeline("seq2seq", trainer.model, tiny.tokenizer(), num_beams=1)
    assert [len(one["generated_text"].split()) for one in pipe(["a", "a " * 29])] == [60, 2 * 30 + 32]


@pytest.mark.parametrize("head", TASKS)
def test_only_an_output_that_reaches_the_limit_is_marked(head, tmp_path, caplog):
    rows = [{"source": "a", "references": ["ann"]}, {"source": "c", "references": ["oslo city rome"]}]
    trained(tmp_path / "run", head, rows=rows, max_steps=60, learning_rate=1e-2, objective="mle").save_model()
    (file := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for limit, marks in ((3, [None, True]), (4, [None, None])):
        records = hs.predict(tmp_path / "run", file, max_new_tokens=limit, top_k=2)
        assert [record.get("truncated") for record in records] == marks
        assert [record["top_k"][0].get("truncated") for record in records] == marks
        assert hs.evaluate(tmp_path / "run", file, max_new_tokens=limit).get("truncated", 0) == marks.count(True)
    assert "1 outputs reached the limit on their length (lines 2)" in caplog.text
    (forced,) = hs.pipeline(TASKS[head], tmp_path / "run")("c", max_new_tokens=3, forced_eos_token_id=1)
    assert forced == {"generated_text": "oslo city", "truncated": True}


def test_the_one_pass_decoder_marks_what_it_cuts():
    pipe = hs.pipeline("seq2seq", tiny.one_pass(), tiny.tokenizer())
    assert "truncated" in pipe("a b c", max_new_tokens=2)[0] and "truncated" not in pipe("a b c")[0]


@pytest.mark.parametrize(("cost", "expected"), [(hs.EditDistance(), 8 + 3), (hs.ZeroOne(), 2)])
def test_a_candidate_that_runs_on_also_pays_for_a_whole_miss(cost, expected):
    """The gold has three words and its end. A candidate is cut after 11, here all of them `a`."""
    model = tiny.seq2seq("bart")
    model.final_logits_bias[0, 4] = 100
    batch = {"input_ids": torch.tensor([[5, 1]]), "labels": torch.tensor([[4, 4, 4, 1]])}
    risk = model(**batch, objective=hs.MinimumRisk(cost, hs.Sample(2))).losses
    assert risk.tolist() == [expected]


@pytest.mark.parametrize("head", TASKS)
def test_a_long_reference_is_not_cut_because_the_rows_target_is_short(head, tmp_path):
    long = "ann a b c rome d oslo city bob lee"
    rows = [{"source": "a", "references": [long]}]
    model = trained(tmp_path / "mle", head, rows=rows, max_steps=80, learning_rate=1e-2, objective="mle").model
    objective = hs.MinimumRisk(hs.ZeroOne(), hs.Sample(2))
    trainer = trainer_for(tmp_path, head, model.eval(), rows)
    batch = trainer.data_collator([{"source": "a", "target": "ann", "references": ["ann", long]}])
    context = Context(tokenizer=trainer.text_tokenizer, references=batch.pop("references"))
    assert model(**batch, objective=objective, context=context).losses.tolist() == [pytest.approx(1)]  # and not 2
    context.references = [[long]]  # as a tokenized row gives its only one
    assert model(**batch, objective=objective, context=context).losses.tolist() == [pytest.approx(1)]


def test_the_references_of_tokenized_rows_are_texts_that_some_may_lack(tmp_path):
    row = {"input_ids": [4, 1], "labels": [8, 1]}
    rows = [row | {"references": ["ann a"]}, row, row | {"references": None}]
    assert trainer_for(tmp_path, "decoder", rows=rows).data_collator(rows)["references"] == [["ann a"], (), ()]
    trained(tmp_path, "decoder", rows=rows, objective="minimum_risk", max_steps=2)
    with pytest.raises(ValueError, match=r"Row 1: .* a list of texts"):
        trainer_for(tmp_path / "ids", "decoder", rows=[row, row | {"references": [[8, 1], [8, 9, 1]]}])


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("decoder", {"source": "a " * 5000, "target": "b"}),
        ("decoder", {"source": "a", "target": "b " * 5000}),
        ("decoder", {"input_ids": [4] * 5000, "labels": [4, 1]}),
        ("causal", {"prompt": "a " * 5000, "completion": "b"}),
    ],
)
def test_a_backbone_that_states_no_limit_has_ours(head, row, tmp_path):
    def model(**options):
        if head == "decoder":
            return tiny.seq2seq(**options)
        config = transformers.BloomConfig(vocab_size=14, hidden_size=8, n_layer=1, n_head=1, **tiny.TOKEN_IDS)
        return hs.AutoStructuredModelForCausalLM.from_config(config, **options)

    with pytest.raises(ValueError, match=r"training data: Row 1: .*5,00.*4,096"):
        trainer_for(tmp_path, head, model(), [{"source": "a", "target": "b"}, row])
    with pytest.raises(ValueError, match=r"Input 1: .*4,096"):
        hs.pipeline(TASKS[head], model(), tiny.tokenizer())(["a", "a " * 5000])
    trainer_for(tmp_path, head, model(max_positions=6000), [row])
