"""Chats: `messages`, ShareGPT's `conversations`, or a `prompt` and a `completion` that are lists of turns."""

from typing import Any

from ..base import Format, Wanted
from ..corpus import Record, beside
from ..tables import Numbered, Table

_KEYS = (("messages",), ("conversations",), ("conversation",), ("prompt", "completion"))
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}


def _keys(record: Record) -> list[str]:
    for keys in _KEYS:
        turns = record.get(keys[0])
        if isinstance(turns, list) and turns and isinstance(turns[0], dict):
            return [key for key in keys if record.get(key) is not None]
    return []


def fits(record: Record, wanted: Wanted) -> bool:
    return wanted.pairs and wanted.input_column is None and bool(_keys(record))


def _turn(item: Any, where: str) -> Record:
    turn = {key: value for key, value in item.items() if value is not None} if isinstance(item, dict) else {}
    role, content = turn.pop("role", turn.pop("from", None)), turn.pop("content", turn.pop("value", None))
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(role, str) or not (isinstance(content, str) or (content is None and "tool_calls" in turn)):
        raise ValueError(f"{where}: a turn needs a role, and a content that is text: {str(item)[:80]}.")
    return {"role": _ROLES.get(role.lower(), role.lower()), "content": content or "", **turn}


def _source(turns: list[Record]) -> str:
    return turns[0]["content"] if len(turns) == 1 else "\n".join(f"{t['role']}: {t['content']}" for t in turns)


def convert(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    """As pairs, each of the assistant's turns answers all the turns before it."""
    for line, record in records:
        where = f"{table.name}, {table.unit} {line}"
        if not (keys := _keys(record)):
            raise ValueError(f"{where}: there are no messages, unlike in the rows before.")
        turns = [_turn(item, where) for key in keys for item in (record[key] if isinstance(record[key], list) else [0])]
        fields = {key: value for key, value in record.items() if key not in keys}
        answers = [
            at for at, turn in enumerate(turns) if at and turn["role"] == "assistant" and turn["content"].strip()
        ]
        asked = turns[:-1] if len(turns) > 1 and turns[-1]["role"] == "assistant" else turns
        if wanted.messages:
            yield line, beside({"messages": turns if wanted.answers else asked}, fields)
        elif not wanted.answers:
            yield line, beside({"source": _source(asked)}, fields)
        elif not answers:
            raise ValueError(f"{where}: the chat has no answer of the assistant. Add one, or remove the example.")
        else:
            for at in answers:
                yield line, beside({"source": _source(turns[:at]), "references": [turns[at]["content"]]}, fields)


FORMATS = [Format("chat", fits=fits, convert=convert)]
