"""The rows that people fine-tune on, each as a prompt and its references."""

from collections.abc import Mapping
from typing import Any

from ...formats.references import References
from ..generators.rows import columns_of, reference_texts

Row = Mapping[str, Any]
Message = dict[str, Any]

PROMPT_COLUMNS = ("messages", "prompt", "instruction", "source")


def prompt_column(row: Row) -> str:
    """A `Dataset` of mixed rows has every column in each, so None counts as absent."""
    for name in PROMPT_COLUMNS:
        if row.get(name) is not None:
            return name
    raise ValueError(f"A row needs 'prompt', 'messages', 'instruction', 'source' or 'input_ids'; it has {list(row)}")


def _messages(value: Any, column: str, role: str) -> list[Message]:
    if isinstance(value, str) and column != "messages":
        return [{"role": role, "content": value}]
    if not isinstance(value, list | tuple) or not all(isinstance(turn, Mapping) and turn.get("role") for turn in value):
        raise ValueError(f"{column!r} must be a list of messages, each with a 'role' and its 'content'")
    return [{"content": ""} | {key: item for key, item in turn.items() if item is not None} for turn in value]


def conversation(row: Row) -> tuple[list[Message], int] | None:
    """A chat row's messages, and how many at their start are only a prompt. None for a row of plain text."""
    column, completion = prompt_column(row), row.get("completion")
    if column == "messages":
        return _messages(row["messages"], column, "user"), 1
    if column != "prompt" or not any(isinstance(side, list | tuple) for side in (row["prompt"], completion)):
        return None
    prompt = _messages(row["prompt"], column, "user")
    return prompt + _messages([] if completion is None else completion, "completion", "assistant"), len(prompt)


def reply_of(row: Row) -> tuple[list[Message], Message | None] | None:
    """A chat row's prompt, and the assistant's last message if the conversation ends with one."""
    if (found := conversation(row)) is None:
        return None
    messages, given = found
    if not messages or (len(messages) == 1 and messages[0]["role"] == "assistant"):
        raise ValueError("The conversation has no message for the assistant to answer")
    has_reply = len(messages) > given and messages[-1]["role"] == "assistant"
    return (messages[:-1], messages[-1]) if has_reply else (messages, None)


def text_of(message: Message) -> str:
    content = message["content"]
    if isinstance(content, list) and all(isinstance(part, Mapping) and "text" in part for part in content):
        return "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ValueError(f"A message's 'content' must be a text, not {content!r}")
    return content


def references_of(row: Row) -> References:
    """The references, with the prompt: a text or a list of messages."""
    column, texts = prompt_column(row), reference_texts(row)
    if chat := reply_of(row):
        prompt: Any = chat[0]
        own = None if chat[1] is None else text_of(chat[1])
    else:
        columns = {"prompt": ("prompt", "completion"), "instruction": ("instruction", "input", "output")}
        for name in columns.get(column, (column,)):
            if not isinstance(row.get(name), str | None):
                raise ValueError(f"{name!r} must be a text, not {row[name]!r}")
        prompt, own = row[column], row.get("output" if column == "instruction" else "completion")
        if column == "instruction" and row.get("input"):
            prompt = f"{prompt}\n\n{row['input']}"
    return References(texts if own is None or own in texts else [own, *texts], prompt, columns_of(row))
