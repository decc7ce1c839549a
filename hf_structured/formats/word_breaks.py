"""Where raw text breaks into words, in training and in prediction alike."""

import re
import unicodedata

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a word.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)
_WORD = re.compile(r"[a0](?:[a0m]|(?<=0)\.(?=0))*|\Sm*")  # over the classes below
_SKIN_TONE = re.compile("[\U0001f3fb-\U0001f3ff]")
_FLAG = re.compile("[\U0001f1e6-\U0001f1ff]{2}")
_JOINER = "\u200d"


def _character_class(character: str) -> str:
    category = unicodedata.category(character)
    if character.isspace():
        return " "
    if category[0] == "M" or category == "Cf":
        return "m"
    if category[0] in "LN" and not _UNSPACED.match(character):
        return "0" if category[0] == "N" else "a"
    return "." if character in ".," else "!"


def _continues_emoji(text: str, start: int, end: int) -> bool:
    """Whether the character at `end` belongs to the emoji before it."""
    if unicodedata.category(text[end]) not in ("So", "Sk") or unicodedata.category(text[start]) in ("Cc", "Cf"):
        return False
    return bool(text[end - 1] == _JOINER or _SKIN_TONE.match(text, end) or _FLAG.fullmatch(text, start, end + 1))


def word_offsets(text: str) -> list[tuple[int, int]]:
    """Runs of letters and digits, and single other characters. A marked letter, `1.50` and an emoji stay whole."""
    classes = text.translate({ord(character): _character_class(character) for character in set(text)})
    offsets: list[tuple[int, int]] = []
    for match in _WORD.finditer(classes):
        start, end = match.span()
        if offsets and offsets[-1][1] == start and _continues_emoji(text, *offsets[-1]):
            start = offsets.pop()[0]
        offsets.append((start, end))
    return offsets
