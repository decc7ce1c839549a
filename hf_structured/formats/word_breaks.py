"""Where raw text breaks into words, in training and in prediction alike."""

import regex

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a word.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
_WORD = regex.compile(
    rf"(?:[[\pL\pN]--{_UNSPACED}][\pM\p{{Cf}}]*|(?<=\pN)[.,](?=\pN))+"
    r"|(?=\p{So})\X[\pM\p{Cf}]*|[^\s\x1c-\x1f][\pM\p{Cf}]*",
    regex.V1,
)


def word_offsets(text: str) -> list[tuple[int, int]]:
    """Runs of letters and digits, and single other characters. A marked letter, `1.50` and an emoji stay whole."""
    return [match.span() for match in _WORD.finditer(text)]
