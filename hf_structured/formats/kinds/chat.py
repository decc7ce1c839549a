"""Chats: `messages`, ShareGPT's `conversations`, or a `prompt` and its answer that are lists of turns."""

from collections.abc import Iterator

from .. import chats
from ..base import Format, Wanted
from ..corpus import Record, beside
from ..tables.table import Numbered, Table
from ..warnings import errors_at


def fits(record: Record, wanted: Wanted) -> bool:
    if not wanted.pairs or wanted.input_column is not None or not (column := chats.chat_column(record)):
        return False
    sides = [record[column], record.get("completion"), record.get("chosen")]
    is_printed = column != "prompt" and str(record[column]).startswith('[{"')  # a sheet's cell holds it as JSON
    return is_printed or any(isinstance(side, list) and side and isinstance(side[0], dict) for side in sides)


def _rows(record: Record, wanted: Wanted) -> Iterator[Record]:
    """As pairs, each of the assistant's turns answers all the turns before it."""
    if not (turns := chats.chat_of(record)):
        raise ValueError("there are no messages, unlike in the rows before")
    asked, reply = chats.last_exchange(turns)
    if wanted.answers and reply:
        chats.check_verdict(record)
    column, tools = chats.chat_column(record), chats.tools_of(record)
    used = (column, "history", *(chats.ANSWER_COLUMNS if column not in chats.CHAT_COLUMNS else ()))
    fields = {key: value for key, value in record.items() if key not in used}
    if wanted.messages:
        yield beside({"messages": turns if wanted.answers else asked}, fields)
    elif not wanted.answers:
        yield beside({"source": chats.as_text(chats.with_tools(asked, tools))}, fields)
    elif not any(turn["role"] == "assistant" and chats.text_of(turn).strip() for turn in turns[1:]):
        raise ValueError("the chat has no answer of the assistant. Add one, or remove the example")
    else:
        for at in chats.answers_in(turns):
            if (answer := chats.text_of(turns[at])).strip():
                source = chats.as_text(chats.with_tools(turns[:at], tools))
                yield beside({"source": source, "references": [answer]}, fields)


def convert(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    for line, record in records:
        with errors_at(table.at(line)):
            yield from ((line, row) for row in _rows(record, wanted))


FORMATS = [Format("chat", fits=fits, convert=convert)]
