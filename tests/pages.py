"""The fenced blocks of a page of the manual: read them, run them, and compare what they print with what is shown.

A `text` block right after an `sh` or `python` block is its output. A comment on the line above a block marks it:

    <!-- file: NAME -->        the block is saved under that name
    <!-- not run: REASON -->   it needs the Hub, a GPU, a corpus or the like, or it is a drawing

In an output, `…` stands for any text. Words and whole numbers must be equal, whatever the white space between them.
Decimals may differ by TOLERANCE, or by that share of a number above 1, since processors round differently.
"""

import math
import re
import runpy
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from hf_structured.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "model_cards/README.md", *sorted(ROOT.glob("docs/*.md"))]
TOLERANCE = 0.03
ELISION = "…"

_PROGRAMS = ("hf-structured", "python", "echo", "head", "grep")  # nothing that installs or launches
_FENCE = re.compile(
    r"^(?:<!-- (?:file: (?P<file>\S+)|not run: (?P<reason>.+?)) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
_NUMBER = re.compile(r"[-+]?\d+(?:,\d{3})*(?P<decimals>\.\d+(?:e[-+]?\d+)?)?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|\w+|\S")


@dataclass
class Block:
    language: str
    code: str
    file: str | None
    reason: str | None  # why it is not run
    output: str | None
    output_span: tuple[int, int]
    line: int

    @property
    def runs(self):
        return self.language in ("sh", "python") and not (self.file or self.reason)

    @property
    def commands(self):
        return self.code.replace("\\\n", " ").splitlines() if self.language == "sh" else []


def blocks_of(text):
    return [
        Block(**found.groupdict(), output_span=found.span("output"), line=text.count("\n", 0, found.start()) + 1)
        for found in _FENCE.finditer(text)
    ]


def run_command(command):
    program, *words = shlex.split(command)
    assert program in _PROGRAMS and "--push_to_hub" not in words, f"Mark it as not run: {command}"
    if program == "hf-structured":
        assert main(words) == 0, command
    elif program == "python":
        runpy.run_module(words[1], run_name="__main__")
    else:
        print(subprocess.run(command, shell=True, check=True, capture_output=True, encoding="utf-8").stdout, end="")


def run_page(page, capture, update=False):
    """Follow a page in the current folder, and describe each output that is not as shown; or write it into the page."""
    text, names, changes, faults = page.read_text(encoding="utf-8"), {"__name__": __name__}, [], []
    for block in blocks_of(text):
        if block.file:
            Path(block.file).write_text(block.code, encoding="utf-8")
        if not block.runs:
            continue
        capture.readouterr()
        if block.language == "python":
            exec(compile(block.code, f"{page.name}, block at line {block.line}", "exec"), names)
        for command in block.commands:
            run_command(command)
        printed = capture.readouterr().out
        if block.output is None:
            continue
        if update:
            changes.append((block.output_span, refreshed(block.output, printed)))
        elif not agrees(block.output, printed):
            faults.append(f"{page.name}, line {block.line} shows\n{block.output}but prints\n{printed}")
    for (start, end), output in reversed(changes):
        text = text[:start] + output + text[end:]
    if changes:
        page.write_text(text, encoding="utf-8")
    return faults


def agrees(shown, printed):
    return _aligned(_TOKEN.finditer(shown), _TOKEN.finditer(printed), _is_close) is not None


def refreshed(shown, printed):
    """What was printed. If only numbers differ from what is shown, its elisions are kept."""
    pairs = _aligned(_TOKEN.finditer(shown), _TOKEN.finditer(printed), _is_same_word)
    if pairs is None or ELISION not in shown or shown.strip() == ELISION:
        return printed.strip("\n") + "\n"
    for old, new in reversed(pairs):
        shown = shown[: old.start()] + new[0] + shown[old.end() :]
    return shown


def _is_close(shown, printed):
    if not (shown["decimals"] and printed["decimals"]):
        return shown[0] == printed[0]
    values = [float(token[0].replace(",", "")) for token in (shown, printed)]
    return math.isclose(*values, rel_tol=TOLERANCE, abs_tol=TOLERANCE)


def _is_same_word(shown, printed):
    return shown[0] == printed[0] or all(_NUMBER.fullmatch(token[0]) for token in (shown, printed))


def _aligned(shown, printed, is_equal):
    """Each shown token with the printed one that it stands for, or None if there is no such reading."""
    printed = list(printed)
    readings = {0: []}  # by the number of printed tokens that they cover
    for token in shown:
        if token[0] == ELISION and readings:
            first = min(readings)
            readings = dict.fromkeys(range(first, len(printed) + 1), readings[first])
        else:
            readings = {
                index + 1: [*pairs, (token, printed[index])]
                for index, pairs in readings.items()
                if index < len(printed) and is_equal(token, printed[index])
            }
    return readings.get(len(printed))
