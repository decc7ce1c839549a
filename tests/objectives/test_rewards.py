"""Reward functions as costs: against enumeration, and in training with and without references."""

import datasets
import pytest
import torch

import hf_structured as hs
from hf_structured.formats.references import Completion, References
from hf_structured.objectives.presets import describe, resolve
from tests import decoders, tiny
from tests.objectives.test_enumeration import hinge, risk
from tests.objectives.worlds import LOCAL_DECODERS, WORLDS
from tests.runs import PLAIN_SGD, Stream, relative_error, trained, trainer_for, weights


def starts_right(completions, wanted, **columns):
    return [float(text.split()[:1] == [word]) for text, word in zip(completions, wanted, strict=True)]


def counts(completion_ids, token, each=1.0):
    return [each * ids.count(own) for ids, own in zip(completion_ids, token, strict=True)]


def brevity(prompts, completions, **columns):
    return [-len(text) for text in completions]


def rewarded(name):
    """The first row is rewarded for each 0 in its output, and the second for each 2."""
    world = WORLDS[name]()
    world.space.context.tokenizer = tiny.tokenizer()
    world.space.context.references = [References(row={"token": token}) for token in (0, 2)]
    return world


def expected(world, formula):
    rows = zip(world.tables, world.golds, (0, 2), strict=True)
    return torch.stack([formula(token)(table, gold) for table, gold, token in rows])


@pytest.mark.parametrize("name", LOCAL_DECODERS)
def test_the_cost_is_the_golds_reward_less_the_outputs(name):
    world = rewarded(name)
    for objective, formula in ((hs.MinimumRisk, risk), (hs.Hinge, hinge)):
        losses = objective(cost=counts, search=world.everything)(world.space, world.gold)
        wanted = expected(world, lambda n, formula=formula: formula(lambda y, gold: gold.count(n) - y.count(n)))
        world.assert_equal(losses, wanted)


@pytest.mark.parametrize("name", LOCAL_DECODERS)
def test_without_a_gold_the_risk_is_the_negated_expected_reward(name):
    world = rewarded(name)
    nothing, reward = torch.full_like(world.gold, -100), hs.Reward([counts, counts], weights=[3, -1])
    losses = hs.MinimumRisk(cost=reward, search=world.everything)(world.space, nothing)
    world.assert_equal(losses, expected(world, lambda n: risk(lambda y, _: -2 * y.count(n))))
    for objective in (hs.Ranking(counts), hs.Reinforce(counts, hs.Sample(32)), hs.Hinge(counts, positive="cheapest")):
        assert world.gradient(objective(world.space, nothing)).abs().max() > 1e-3


def prompts_only(head, count=16):
    key = "prompt" if head == "causal" else "source"
    return [{key: "ab"[n % 2], "wanted": ["rome", "oslo"][n % 2]} for n in range(count)]


@pytest.mark.parametrize("head", ["decoder", "causal"])
def test_a_reward_alone_teaches_what_a_column_asks_for(head, tmp_path):
    rows = datasets.Dataset.from_list(prompts_only(head))
    settings = {"objective_kwargs": {"cost": f"{__name__}:starts_right", "search": {"k": 16}}, "max_steps": 40}
    settings |= {"objective": "reinforce", "learning_rate": 3e-3, "generation_max_length": 2, "logging_steps": 5}
    model = decoders.model("bart", init_std=0.2).float() if head == "decoder" else None
    trainer = trainer_for(tmp_path, head, model, rows, prompts_only(head, 4), **settings)
    assert trainer.evaluate()["eval_reward"] < 1
    trainer.train()
    scores = trainer.evaluate()
    assert scores["eval_reward"] == 1 and not {"eval_loss", "eval_bleu"} & scores.keys()
    logged = [entry["reward"] for entry in trainer.state.log_history if "reward" in entry]
    assert logged[0] < logged[-1] and trainer.head.options["training"]["mle_steps"] == 0


def test_a_conversations_reward_gets_what_trl_gives_it(tmp_path):
    calls = []

    def spy(prompts, completions, **columns):
        calls.append({"prompts": prompts, "completions": completions, **columns})
        return [None, *[2] * (len(completions) - 1)]

    row = {**tiny.chat_rows(1)[0], "meta": {"id": 7}}
    extras, model = {"objective": hs.MinimumRisk(spy)}, tiny.causal(chat_template="plain")
    trainer = trained(tmp_path, "causal", model, Stream([row]), extras=extras, max_steps=1, mle_steps=0)
    call, (question, answer) = calls[-1], row["messages"]
    assert call["prompts"] == [[question]] * 5 and call["meta"] == [{"id": 7}] * 5
    assert call["completions"][-1] == [answer] and call["references"][0] == [answer["content"]]
    scores = trainer.evaluate([row] * 4)
    assert (
        len(calls[-1]["completion_ids"]) == 4
        and scores["eval_reward"] == 2
        and {"eval_loss", "eval_chrf"} <= scores.keys()
    )


@pytest.mark.parametrize("head", ["decoder", "causal"])
def test_rows_with_and_without_references_train_alike_in_any_split_of_a_step(head, tmp_path):
    rows = [{"source": row["source"]} if n % 3 else row for n, row in enumerate(tiny.pair_rows(6))]
    settings = {"objective": "minimum_risk", "objective_kwargs": {"cost": brevity}, "generation_max_length": 5}
    settings |= {**PLAIN_SGD, "mle_steps": 1, "max_steps": 2}
    start = weights(trainer_for(tmp_path, head).model)
    whole, split = (
        weights(trained(tmp_path, head, rows=rows, **settings, **sizes).model) - start
        for sizes in (
            {"per_device_train_batch_size": 6},
            {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 6},
        )
    )
    assert relative_error(split, whole) < 1e-3


def test_a_recipes_forms_of_a_reward():
    def cost(spec):
        return resolve("minimum_risk", {"cost": spec}, tiny.causal().traits)[0].cost

    name = f"{__name__}:brevity"
    assert cost(name) == cost(brevity) == hs.Reward(brevity, times_length=True)
    assert cost({"name": name, "scale": 2, "times_length": False}) == hs.Reward(brevity, scale=2)
    assert cost([name, name]).functions == [brevity, brevity]
    assert cost({"name": "reward", "function": [name, name], "weights": [1, 2]}).values(
        ["abc"], [References(prompt="")]
    ) == [-9]
    tuned = cost({"name": f"{__name__}:counts", "each": 0.5})
    assert tuned.values([Completion("", [4, 4, 4])], [References(row={"token": 4})]) == [1.5]
    assert describe(tuned)["function"] == {"name": "counts", "each": 0.5}


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda completions, answer: [], "takes 'answer', and the rows give only prompt, wanted"),
        (lambda completions, **_: 1.0, "a list with a number for each of 16 completions"),
        (lambda completions, **_: [float("nan")] * len(completions), "returned nan"),
        (lambda completions, **_: completions, "must give finite numbers"),
    ],
)
def test_a_faulty_reward_is_named_at_the_first_step(reward, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        extras = {"objective": hs.Reinforce(reward)}
        trained(tmp_path, "causal", rows=prompts_only("causal"), extras=extras, generation_max_length=2)


@pytest.mark.parametrize(
    ("head", "settings", "message"),
    [
        ("causal", {"objective": "hinge"}, "100% of the training rows have no reference, and this Hinge needs one"),
        ("causal", {"mle_steps": 2}, "Leave out mle_steps"),
        ("one_pass", {}, "needs a reference for each row"),
        ("tagger", {"rows": 4}, "A reward reads texts"),
        ("causal", {"rows": [{"input_ids": [4, 5], "labels": [-100, 5]}]}, "this row is tokenized"),
    ],
)
def test_what_a_reward_cannot_do_is_refused_before_training(head, settings, message, tmp_path):
    settings = {"objective": "minimum_risk", "rows": prompts_only(head), **settings}
    with pytest.raises(ValueError, match=message):
        trainer_for(tmp_path, head, objective_kwargs={"cost": brevity}, **settings)


@pytest.mark.parametrize("head", ["causal", "decoder"])
def test_a_stream_without_references_is_refused_by_an_objective_that_needs_them(head, tmp_path):
    settings = {"objective": "hinge", "objective_kwargs": {"cost": brevity}, "generation_max_length": 2}
    with pytest.raises(ValueError, match="Some of the training rows have no reference, and this Hinge needs one"):
        trained(tmp_path, head, rows=Stream(prompts_only(head)), **settings)
