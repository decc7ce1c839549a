"""Every layout of a chat reaches the model whole, alike from a file, a list of rows and a `Dataset`."""

import json

import datasets
import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import hf_structured as hs
from hf_structured.tasks import TASKS
from tests import tiny

PROMPT = "{% if add_generation_prompt %}[assistant]{% endif %}"
CALLS = "{% for c in m.tool_calls or [] %}CALL {{ c.function.name }} {{ c.function.arguments | tojson }}{% endfor %}"
TEMPLATE = (
    "{% for m in messages if m.role in ['system', 'user', 'assistant', 'tool'] %}[{{ m.role }}]"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ '' + m.content }}"
    f"{CALLS}$" + "{% endfor %}" + PROMPT
)
OPENS_A_THOUGHT = TEMPLATE.replace(PROMPT, PROMPT.replace("]", "]<think> "))


def tokenizer(template=TEMPLATE):
    backend = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="$", chat_template=template)


def model():
    return tiny.causal(vocab_size=256, pad_token_id=None, eos_token_id=3, max_position_embeddings=512)


def saved(rows, folder):
    (file := folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def learnt(rows, folder, way="list", template=TEMPLATE):
    """Each training row as `prompt|completion`, from the trainer's own batches."""
    if way == "file":
        rows = TASKS["text-generation"].read_file(saved(rows, folder)).rows
    rows, words = datasets.Dataset.from_list(rows) if way == "dataset" else rows, tokenizer(template)
    args = tiny.arguments(folder / "run", per_device_train_batch_size=1)
    trainer = hs.StructuredTrainer(model(), args, train_dataset=rows, processing_class=words)
    batches = [(batch["input_ids"][0], batch["labels"][0] >= 0) for batch in trainer.get_train_dataloader()]
    return sorted(f"{words.decode(ids[~kept])}|{words.decode(ids[kept])}" for ids, kept in batches)


def user(content="q"):
    return {"role": "user", "content": content}


def said(content="a", **more):
    return {"role": "assistant", "content": content, **more}


def calling(name="tide", arguments=None):
    return said("", tool_calls=[{"type": "function", "function": {"name": name, "arguments": arguments or {"x": 1.5}}}])


def shared(*turns):
    return [{"from": role, "value": text} for role, text in turns]


CALL = '[user]q$[assistant]|CALL tide {"x": 1.5}$'
USE = [CALL, CALL.replace("|", "") + "[tool]six$[assistant]|a$"]
PLAIN, SYSTEM, SECOND = "[user]q$[assistant]|a$", "[system]s$", "[user]p$[assistant]b$[user]q$[assistant]|a$"
USE_PART = {"type": "tool_use", "id": "1", "name": "tide", "input": {"x": 1.5}}
LAYOUTS = {
    "two tools": (
        [{"messages": [user(), calling()]}, {"messages": [user(), calling("wind", {"y": "b"})]}],
        [CALL, '[user]q$[assistant]|CALL wind {"y": "b"}$'],
    ),
    "text arguments": ([{"messages": [user(), calling(arguments='{"x": 1.5}')]}], [CALL]),
    "function_call": (
        [{"messages": [user(), said(None, function_call={"name": "tide", "arguments": '{"x": 1.5}'})]}],
        [CALL],
    ),
    "sharegpt tools": (
        [
            {
                "conversations": shared(
                    ("human", "q"),
                    ("function_call", '{"name": "tide", "arguments": {"x": 1.5}}'),
                    ("observation", "six"),
                    ("gpt", "a"),
                )
            }
        ],
        USE,
    ),
    "anthropic": (
        [
            {
                "messages": [
                    user([{"type": "text", "text": "q"}]),
                    said([USE_PART]),
                    user([{"type": "tool_result", "tool_use_id": "1", "content": "six"}]),
                    said([{"type": "text", "value": "a"}]),
                ]
            }
        ],
        USE,
    ),
    "system": ([{"conversations": shared(("human", "q"), ("gpt", "a")), "system": "s"}], [SYSTEM + PLAIN]),
    "developer": ([{"messages": [{"role": "developer", "content": "s"}, user(), said()]}], [SYSTEM + PLAIN]),
    "tools": (
        [{"messages": [user(), said()], "tools": '[{"name": "t"}]'}],
        ['[system]Tools: [{"type": "function", "function": {"name": "t"}}]$' + PLAIN],
    ),
    "reasoning": ([{"messages": [user(), said(reasoning_content="r")]}], ["[user]q$[assistant]|(r)a$"]),
    "weight": ([{"messages": [user("p"), said("b", weight=0), user(), said(weight=1)]}], [SECOND]),
    "last weight": (
        [{"messages": [user(), said(), user(), said("b", weight=0)]}, {"messages": [user(), said("b", weight=0)]}],
        [PLAIN],
    ),
    "prompt": ([{"prompt": [user("p"), said("b"), user()], "completion": [said()], "label": True}], [SECOND]),
    "preference": ([{"prompt": [user()], "chosen": [said()], "rejected": [said("b")]}], [PLAIN]),
    "whole preference": ([{"prompt": "q", "chosen": [user(), said()], "rejected": [user(), said("b")]}], [PLAIN]),
    "no prompt": ([{"chosen": [user(), said()], "rejected": [user(), said("b")]}], [PLAIN]),
    "plain preference": ([{"prompt": "q", "chosen": "a", "rejected": "b", "system": "s"}], ["s\n\nq|a$"]),
    "ranking": ([{"conversations": shared(("human", "q")), "chosen": {"from": "gpt", "value": "a"}}], [PLAIN]),
    "alpaca": (
        [
            {"instruction": "q", "output": "a", "system": "s", "history": [["p", "b"]]},
            {"instruction": "q", "output": "a", "system": "", "history": []},
        ],
        [SYSTEM + SECOND, PLAIN],
    ),
}


@pytest.mark.parametrize("way", ["file", "list", "dataset"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_learnt_whole(layout, way, tmp_path):
    rows, expected = LAYOUTS[layout]
    assert learnt(rows, tmp_path, way) == sorted(expected)


def test_the_pipeline_reads_rows_as_training_does():
    words = tokenizer()
    pipe = hs.pipeline("text-generation", model(), words)
    for rows, expected in LAYOUTS.values():
        assert words.decode(pipe.preprocess(rows[0]).features["input_ids"]) in [e.split("|")[0] for e in expected]


@pytest.mark.parametrize("way", ["file", "list"])
def test_a_null_argument_that_is_meant_stays(way, tmp_path):
    rows = [{"messages": [user(), calling(arguments={"x": None})]}]
    assert learnt(rows, tmp_path, way) == [CALL.replace("1.5", "null")]


@pytest.mark.parametrize(
    ("template", "reply", "expected"),
    [
        (
            OPENS_A_THOUGHT.replace("}}]", "}}]{{ '<think></think>' if m.role == 'assistant' }}"),
            calling(),
            '<think> |</think>CALL tide {"x": 1.5}$',
        ),
        (OPENS_A_THOUGHT, calling(), '<think> |\n</think>\n\nCALL tide {"x": 1.5}$'),
        (
            OPENS_A_THOUGHT.replace("'' + m.content", "m.content.split('</think>')[-1]"),
            said("<think>r</think>a"),
            "<think> |r\n</think>\n\na$",
        ),
        (TEMPLATE.replace("c.function.arguments | tojson", "'' + c.function.arguments"), calling(), CALL[19:]),
        (TEMPLATE.replace("'' + m.content", "m.content[0].text"), said(), "|a$"),
        (
            TEMPLATE.replace("{% if m.reasoning_content %}(", "{% if m.role == 'assistant' %}<think>").replace(
                "}}){", "}}</think>{"
            ),
            said("<think>r</think>a"),
            "|<think>r</think>a$",
        ),
    ],
)
def test_templates_with_ways_of_their_own(template, reply, expected, tmp_path):
    assert learnt([{"messages": [user(), reply]}], tmp_path, template=template) == ["[user]q$[assistant]" + expected]


def test_a_template_may_write_the_system_only_in_a_prompt(tmp_path):
    template = TEMPLATE.replace("if m.role in", "if (messages[-1].role == 'user' or m.role != 'system') and m.role in")
    assert learnt([{"messages": [user(), said()], "system": "s"}], tmp_path, template=template) == [SYSTEM + PLAIN]


def test_without_a_system_role_its_text_opens_the_first_turn(tmp_path):
    rows = [{"messages": [user(), said()], "system": "s"}]
    assert learnt(rows, tmp_path, template=TEMPLATE.replace("'system', ", "")) == ["[user]s\n\nq$[assistant]|a$"]


@pytest.mark.parametrize("way", ["file", "list"])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [user(), said()], "label": False}, "'label' is false"),
        ({"prompt": "q", "completion": "a", "label": False}, "'label' is false"),
        ({"instruction": "q", "output": "a", "kto_tag": False}, "'kto_tag' is false"),
        (
            {"messages": [user(), {"role": "critic", "content": "c"}, said()]},
            "leaves out turn 2, whose role is 'critic'",
        ),
        ({"messages": [user(), calling()]}, "leaves out a tool call of turn 2"),
        ({"messages": [user(), said(reasoning_content="r?")]}, "leaves out the answer's reasoning"),
        ({"messages": [user(), said(weight=0.5)]}, "'weight' is 1"),
        ({"messages": [user(), calling(arguments="{x")]}, "'arguments' must be JSON"),
        ({"messages": [user([{"type": "image_url", "image_url": "u"}]), said()]}, "cannot read .*image_url"),
        ({"messages": [user(), said()], "images": ["a.png"]}, "'images'"),
    ],
)
def test_what_would_be_lost_or_learnt_wrongly_is_refused(row, cause, way, tmp_path):
    with pytest.raises(ValueError, match=cause):
        learnt([row], tmp_path, way, TEMPLATE.replace(CALLS, "").replace("m.reasoning_content", "false"))


def test_an_encoder_decoder_gets_the_same_chat_as_text(tmp_path):
    row = {"messages": [user(), said("b", weight=0), user(), calling()], "system": "s"}
    (pair,) = TASKS["seq2seq"].read_file(saved([row], tmp_path)).rows
    assert pair["source"] == "system: s\nuser: q\nassistant: b\nuser: q"
    assert pair["references"] == ['{"name": "tide", "arguments": {"x": 1.5}}']


def test_a_call_is_scored_as_the_template_writes_it(tmp_path):
    made, words, rows = model(), tokenizer(), [{"messages": [user(), calling()]}]
    args = tiny.arguments(tmp_path / "run", max_steps=60, learning_rate=2e-2, objective="mle")
    trainer = hs.StructuredTrainer(made, args, train_dataset=rows, processing_class=words)
    trainer.train()
    trainer.save_model()
    scores = hs.evaluate(tmp_path / "run", saved(rows, tmp_path))
    assert scores["exact_match"] == trainer.evaluate(rows)["eval_exact_match"] > 0
