"""Chats in their many layouts, as the messages that chat templates read.

A message has a `role` and a text as `content`. The assistant's may have `tool_calls` with parsed arguments,
`reasoning_content`, and `weight` 0 if it is read and not learnt. Messages in this form pass through unchanged.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from .corpus import Record, as_json
from .tables.table import as_list, is_blank

Message = Record
Row = Mapping[str, Any]

CHAT_COLUMNS = ("messages", "conversations", "conversation")
ANSWER_COLUMNS = ("completion", "chosen")
VERDICT_COLUMNS = ("label", "kto_tag")
MEDIA_COLUMNS = ("image", "images", "video", "videos", "audio", "audios")
SETTING_COLUMNS = ("system", "system_prompt", "history", "tools", "functions")

_CALLING_ROLES = ("function_call", "tool_call")
_ROLES = {
    **{"human": "user", "developer": "system"},
    **dict.fromkeys(("gpt", "model", "bot", "ai", *_CALLING_ROLES), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response", "ipython"), "tool"),
}


def first_of(row: Row, names: tuple[str, ...]) -> Any:
    """A `Dataset` of mixed rows has every column in each, so None counts as absent."""
    return next((row[name] for name in names if row.get(name) is not None), None)


def _taken(turn: Record, *names: str) -> object:
    return first_of({name: turn.pop(name, None) for name in names}, names)


def _listed(value: object) -> list[object]:
    return [] if value is None else as_list(value)


def _without_nulls(value: object) -> object:
    """Arrow gives each object the keys of all the others in its column, with nulls."""
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _parsed(value: object, what: str) -> object:
    if is_blank(value):
        return None
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (json.JSONDecodeError, RecursionError):
        raise ValueError(f"{what} must be JSON, not {value[:60]!r}") from None


def _call(given: object) -> Record:
    call = given if isinstance(given, Mapping) else {}
    function = call.get("function") or call
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise ValueError(f"A tool call needs a 'name' and its 'arguments': {str(given)[:80]}")
    arguments = _parsed(first_of(function, ("arguments", "input", "parameters", "args")), "A tool call's 'arguments'")
    named = {"id": call["id"]} if call.get("id") else {}
    return {**named, "type": "function", "function": {"name": function["name"], "arguments": arguments or {}}}


def _parts(content: object) -> tuple[Record, list[Message]]:
    """What a content's parts add to their message, and the tools' results among them, which are messages themselves."""
    found: Record = {"content": "", "reasoning_content": "", "tool_calls": []}
    results: list[Message] = []
    for given in _listed(content):
        part = given if isinstance(given, Mapping) else {"text": given}
        kind, text = part.get("type") or "text", first_of(part, ("text", "value", "thinking", "refusal", "content"))
        if kind == "tool_use":
            found["tool_calls"].append(_without_nulls(part) if None in part.values() else part)
        elif kind == "tool_result":
            results += _turns({"role": "tool", "content": text or "", "tool_call_id": part.get("tool_use_id")})
        elif isinstance(text, str) and kind in ("text", "input_text", "output_text", "refusal"):
            found["content"] += text
        elif isinstance(text, str) and kind in ("thinking", "reasoning"):
            found["reasoning_content"] += text
        else:
            raise ValueError(f"A message's 'content' must be text, and the model cannot read {str(given)[:80]}")
    return found, results


def _turns(given: object) -> Iterator[Message]:
    turn = {key: value for key, value in given.items() if value is not None} if isinstance(given, Mapping) else {}
    if not isinstance(name := _taken(turn, "role", "from"), str):
        raise ValueError(f"A chat is a list of messages, each with a 'role' and its 'content': {str(given)[:80]}")
    name = name.strip().lower()
    role = _ROLES.get(name, name)
    content = _taken(turn, "content", "value", "parts", "refusal")
    calls = _listed(_parsed(_taken(turn, "tool_calls", "function_call"), "'tool_calls'"))
    if name in _CALLING_ROLES and not calls:
        calls, content = _listed(_parsed(content, f"A {name} turn")), None
    if content is None and not calls:
        raise ValueError(f"A message needs a 'content' or 'tool_calls': {str(given)[:80]}")
    is_parts = isinstance(content, list) and all(isinstance(part, Mapping) and "type" in part for part in content)
    if role == "tool" and not (isinstance(content, str) or (content and is_parts)):
        content = as_json(content)
    found, results = _parts(content)
    found["tool_calls"] = [*map(_call, calls + found["tool_calls"])]
    thought = _taken(turn, "reasoning_content", "thinking", "reasoning") or found["reasoning_content"]
    if not isinstance(thought, str):
        raise ValueError(f"A message's 'reasoning_content' must be text, not {str(thought)[:80]}")
    if (weight := _taken(turn, "weight", "train", "training", "loss")) not in (None, 0, 1, "0", "1"):
        raise ValueError(f"A message's 'weight' is 1 to learn it, or 0 only to read it; not {weight!r}")
    message = {key: value for key, value in (found | {"reasoning_content": thought}).items() if value}
    yield from results
    if message or not results:
        yield {"role": role, "content": "", **message, **turn, **({"weight": 0} if weight in (0, "0") else {})}


def messages_of(value: object, role: str) -> list[Message]:
    """A column's messages. A plain text is one of this `role`."""
    items: list[object] = [{"role": role, "content": value}] if isinstance(value, str) else _listed(value)
    # Only Arrow gives every turn a key for calls. Elsewhere, a null among the arguments is meant.
    if any(all(isinstance(turn, Mapping) and key in turn for turn in items) for key in ("tool_calls", "function_call")):
        items = [*map(_without_nulls, items)]
    return [message for item in items for message in _turns(item)]


def _unlearnt(messages: list[Message]) -> list[Message]:
    return [{**message, "weight": 0} if message["role"] == "assistant" else message for message in messages]


def with_system(messages: list[Message], text: str) -> list[Message]:
    """The chat, with `text` at the end of its system message."""
    if not messages or messages[0]["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    own = messages[0]["content"]
    return messages if text in own else [{**messages[0], "content": f"{own}\n\n{text}".lstrip()}, *messages[1:]]


def with_setting(messages: list[Message], row: Row) -> list[Message]:
    """The messages after the row's `system` and its `history`, of turns or of Alpaca's question-answer pairs."""
    history: list[object] = []
    for item in _listed(_parsed(row.get("history"), "'history'")):
        if isinstance(item, list | tuple) and len(item) == 2:
            history += [{"role": "user", "content": item[0]}, {"role": "assistant", "content": item[1]}]
        else:
            history.append(item)
    at = int(bool(messages) and messages[0]["role"] == "system")
    messages = [*messages[:at], *_unlearnt(messages_of(history, "user")), *messages[at:]]
    system = first_of(row, ("system", "system_prompt"))
    return messages if is_blank(system) else with_system(messages, _parts(system)[0]["content"])


def chat_column(row: Row) -> str | None:
    """The column in which a row's chat begins."""
    if name := next((name for name in CHAT_COLUMNS if row.get(name) is not None), None):
        return name
    if any(isinstance(row.get(name), list | tuple) for name in ("prompt", *ANSWER_COLUMNS)):
        return next((name for name in ("prompt", "chosen") if row.get(name) is not None), None)
    return None


def chat_of(row: Row) -> list[Message] | None:
    """A chat row's messages; None for a row of plain text. Of a preference, the chosen answer is the last."""
    if (column := chat_column(row)) is None:
        return None
    if media := next((name for name in MEDIA_COLUMNS if row.get(name) not in (None, "", [])), None):
        raise ValueError(f"The model reads only text, and would answer without the row's {media!r}. Remove it.")
    given = _parsed(row[column], repr(column)) if column in CHAT_COLUMNS else row[column]
    messages, answer = messages_of(given, "user"), first_of(row, ANSWER_COLUMNS)
    if column == "prompt" or (answer is not None and messages and messages[-1]["role"] != "assistant"):
        reply = messages_of(answer, "assistant")
        if reply and reply[0]["role"] in ("system", "user"):  # it repeats the prompt
            messages, reply = reply[:-1], reply[-1:]
        messages = _unlearnt(messages) + reply
    return with_setting(messages, row)


def tools_of(row: Row) -> list[object]:
    """The row's tools, as JSON schemas in the form that Transformers gives templates."""
    tools = []
    for given in _listed(_parsed(_without_nulls(first_of(row, ("tools", "functions"))), "'tools'")):
        tool = _parsed(given, "A tool")
        if isinstance(tool, Mapping) and "name" in tool:
            own = {"parameters" if key == "input_schema" else key: item for key, item in tool.items() if key != "type"}
            tool = {"type": "function", "function": own}
        tools.append(tool)
    return tools


def with_tools(messages: list[Message], tools: list[object]) -> list[Message]:
    """For a reader that has no place for tools."""
    return with_system(messages, f"Tools: {as_json(tools)}") if tools else messages


def answers_in(messages: list[Message]) -> list[int]:
    """The places of the turns that are learnt. A greeting that opens the chat answers nothing."""
    return [at for at, turn in enumerate(messages) if at and turn["role"] == "assistant" and turn.get("weight") != 0]


def last_exchange(messages: list[Message]) -> tuple[list[Message], Message | None]:
    """The prompt and the last answer that is learnt; or all the messages and None, if the chat awaits its answer."""
    if not messages or (len(messages) == 1 and messages[0]["role"] == "assistant"):
        raise ValueError("The conversation has no message for the assistant to answer")
    answers = answers_in(messages) if messages[-1]["role"] == "assistant" else []
    return (messages[: answers[-1]], messages[answers[-1]]) if answers else (messages, None)


def text_of(message: Message) -> str:
    """What a message says, with its calls as JSON."""
    calls = [as_json(call["function"]) for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, [message["content"], *calls]))


def as_text(messages: list[Message]) -> str:
    """For a model with no chat template. If there are several turns, each starts with its role."""
    return text_of(messages[0]) if len(messages) == 1 else "\n".join(f"{t['role']}: {text_of(t)}" for t in messages)


def in_setting(prompt: str, row: Row) -> str:
    """A plain prompt after the row's system text, tools and history."""
    messages = with_tools(with_setting([{"role": "user", "content": prompt}], row), tools_of(row))
    return as_text(messages) if len(messages) > 2 else "\n\n".join(map(text_of, messages))


def check_verdict(row: Row) -> None:
    """Dropping such rows would lose data where the label means something else, such as the answer to a question."""
    for name in VERDICT_COLUMNS:
        if str(row.get(name)).lower() == "false":
            raise ValueError(
                f"The row's {name!r} is false, which marks a wrong answer, and it would be taken for a right one. "
                "Remove such rows, or rename the column if it means something else."
            )
