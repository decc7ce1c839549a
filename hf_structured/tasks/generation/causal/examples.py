"""The rows that people fine-tune on, each as a prompt and its references."""

from ....formats import chats
from ....formats.chats import Message, first_of
from ....formats.corpus import Row
from ....formats.references import References
from ..task import OTHER_COLUMNS, columns_of, reference_texts

PROMPT_COLUMNS = (*chats.CHAT_COLUMNS, "prompt", "instruction", "source")
_INPUTS, _OUTPUTS = ("input", "context"), ("output", "response", "chosen")  # of an instruction
COLUMNS = (
    *(*PROMPT_COLUMNS, *chats.ANSWER_COLUMNS, *_INPUTS, *_OUTPUTS, "target", "references"),
    *(*chats.SETTING_COLUMNS, *chats.VERDICT_COLUMNS, *chats.MEDIA_COLUMNS, "chat_template_kwargs", OTHER_COLUMNS),
)
WRITTEN = "written_reply"
"""A row's entry for its last answer as the chat template writes it."""


def prompt_column(row: Row) -> str:
    if name := chats.chat_column(row) or next((name for name in PROMPT_COLUMNS if row.get(name) is not None), None):
        return name
    raise ValueError(f"A row needs 'prompt', 'messages', 'instruction', 'source' or 'input_ids'; it has {list(row)}")


def reply_of(row: Row) -> tuple[list[Message], Message | None] | None:
    """A chat row's prompt and its last answer, if it has one. None for a row of plain text."""
    return None if (messages := chats.chat_of(row)) is None else chats.last_exchange(messages)


def _text(row: Row, *names: str) -> str | None:
    for name in names:
        if not isinstance(row.get(name), str | None):
            raise ValueError(f"{name!r} must be a text, not {row[name]!r}")
    return first_of(row, names)


def _read(row: Row) -> tuple[References, Message | None]:
    column, texts, reply = prompt_column(row), reference_texts(row), None
    prompt: str | list[Message] | None
    if chat := reply_of(row):
        prompt, reply = [{key: item for key, item in turn.items() if key != "weight"} for turn in chat[0]], chat[1]
        own = None if reply is None else row.get(WRITTEN) or chats.text_of(reply)
        texts = [text for text in texts if text != own]
    elif column == "instruction":
        prompt = "\n\n".join(filter(None, (_text(row, name) for name in (column, *_INPUTS))))
        own = _text(row, *_OUTPUTS)
    else:
        prompt, own = _text(row, column), _text(row, *chats.ANSWER_COLUMNS)
    return References(texts if own is None or own in texts else [own, *texts], prompt, columns_of(row)), reply


def references_of(row: Row) -> References:
    """The references, with the prompt: a text or a list of messages."""
    return _read(row)[0]


def gold_of(row: Row) -> tuple[References, list[str | Message]]:
    """The references, which must be right answers; and the same with a chat's own reply as its message."""
    references, reply = _read(row)
    if references:
        chats.check_verdict(references.row)
    return references, [*references] if reply is None else [reply, *references[1:]]
