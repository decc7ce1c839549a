"""A user's edits to our card, carried over to the next one by a three-way merge."""

import difflib
from collections import defaultdict

import yaml
from huggingface_hub.repocard import REGEX_YAML_BLOCK


def _split(card: str) -> tuple[dict, str]:
    if not (block := REGEX_YAML_BLOCK.search(card)):
        return {}, card
    try:
        metadata = yaml.safe_load(block[2])
    except yaml.YAMLError:
        metadata = None
    return (metadata, card[block.end() :]) if isinstance(metadata, dict) else ({}, card)


def _merged_lines(old: list[str], *versions: list[str]) -> list[str]:
    """Every version's changes to `old`. Where two change one line, both new lines stay."""
    deleted: set[int] = set()
    inserted: dict[int, list[list[str]]] = defaultdict(list)
    for lines in versions:
        for kind, start, end, first, last in difflib.SequenceMatcher(None, old, lines, autojunk=False).get_opcodes():
            if kind != "equal":
                deleted.update(range(start, end))
                if lines[first:last] not in inserted[start]:
                    inserted[start].append(lines[first:last])
    merged = []
    for index, line in enumerate([*old, ""]):
        merged += [new for lines in inserted[index] for new in lines] + ([] if index in deleted else [line])
    return merged


def with_edits(old: str, edited: str, new: str) -> str:
    """The card `new`, with the changes that made `edited` of `old`. In the metadata, an edited key wins."""
    if edited == old:
        return new
    (before, old), (own, edited), (metadata, new) = map(_split, (old, edited, new))
    metadata = {key: value for key, value in metadata.items() if key in own or key not in before}
    metadata |= {key: value for key, value in own.items() if value != before.get(key)}
    text = "\n".join(_merged_lines(old.splitlines(), new.splitlines(), edited.splitlines()))
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---\n{text}"
