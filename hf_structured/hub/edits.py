"""A user's edits to our card, carried over to the next one by a three-way merge."""

import difflib
import re
import zlib
from collections import defaultdict

import yaml
from huggingface_hub.repocard import REGEX_YAML_BLOCK

_CHECKSUMS = re.compile(r"\n?<!-- hf_structured checksums: ([\w= -]*); ([0-9a-f ]*) -->\n?")


def _split(card: str) -> tuple[dict[str, object], str]:
    if not (block := REGEX_YAML_BLOCK.search(card)):
        return {}, card
    try:
        metadata = yaml.safe_load(block[2])
    except yaml.YAMLError:
        metadata = None
    return (metadata, card[block.end() :]) if isinstance(metadata, dict) else ({}, card)


def _joined(metadata: dict[str, object], lines: list[str]) -> str:
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---\n" + "\n".join(lines)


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
    old_metadata, old_text = _split(old)
    edited_metadata, edited_text = _split(edited)
    new_metadata, new_text = _split(new)
    metadata = {key: value for key, value in new_metadata.items() if key in edited_metadata or key not in old_metadata}
    metadata |= {key: value for key, value in edited_metadata.items() if value != old_metadata.get(key)}
    return _joined(metadata, _merged_lines(old_text.splitlines(), new_text.splitlines(), edited_text.splitlines()))


def _checksum(value: object) -> str:
    return f"{zlib.crc32(yaml.safe_dump(value).encode()):08x}"


def with_checksums(card: str, unedited: str) -> str:
    """The card with a hidden comment at its end, by which any folder can tell our lines from the user's.

    The unedited card itself is not pushed, since it holds whatever the user has deleted.
    """
    metadata, text = _split(unedited)
    keys = " ".join(f"{key}={_checksum(value)}" for key, value in metadata.items())
    lines = " ".join(map(_checksum, text.splitlines()))
    return _CHECKSUMS.sub("", card) + f"\n<!-- hf_structured checksums: {keys}; {lines} -->\n"


def with_hub_edits(on_hub: str, last_pushed: str, new: str) -> str | None:
    """The card `new`, with the edits in the one `on_hub`. None if that has nothing to tell them by.

    `last_pushed` is the card that this folder pushed last, if any.
    """
    edited = _CHECKSUMS.sub("", on_hub)
    found = _CHECKSUMS.search(on_hub)
    if last_pushed and (not found or found[0] in last_pushed):  # no other run has pushed since
        return with_edits(_CHECKSUMS.sub("", last_pushed), edited, new)
    if not found:
        return None
    # Rebuild the unedited card. A checksum stands in for each value or line that neither card holds.
    metadata, text = _split(edited)
    sums = re.findall(r"([\w-]+)=(\w+)", found[1])
    old_metadata = {key: metadata.get(key) if _checksum(metadata.get(key)) == crc else crc for key, crc in sums}
    known = {_checksum(line): line for line in (*text.splitlines(), *_split(new)[1].splitlines())}
    old_lines = [known.get(crc, crc) for crc in found[2].split()]
    return with_edits(_joined(old_metadata, [*old_lines, ""]), edited, new)
