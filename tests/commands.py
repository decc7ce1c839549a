"""Run the command line in this process, on files that a test writes."""

import re
import runpy
import shlex
from pathlib import Path

from hf_structured.cli.main import main


def output_of(capsys, *words):
    capsys.readouterr()
    status = main([str(word) for word in words])
    printed = capsys.readouterr()
    assert status == 0, printed.err
    return printed.out


def mistake_of(capsys, *words):
    """The one line with which the command fails."""
    capsys.readouterr()
    try:
        status = main([str(word) for word in words])
    except SystemExit as stop:
        status = stop.code
    printed = capsys.readouterr()
    assert status and not printed.out and printed.err.count("\n") == 1, printed
    return printed.err


def follow(page, recipe=None):
    """Do what a page of the manual says, in the current folder: save its YAML as `recipe`, and run its commands."""
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind == "yaml":
            written(Path(recipe), block)
        for program, *words in map(shlex.split, block.replace("\\\n", " ").splitlines()) if kind == "sh" else []:
            if program == "python":
                runpy.run_module(words[1], run_name="__main__")
            elif program == "echo":
                written(Path(words[2]), words[0] + "\n")
            elif program != "head":  # which only shows a file
                assert (program, main(words)) == ("hf-structured", 0), words


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def column_file(path, *sentences):
    """Sentences are given as `word/tag word/tag`."""
    return written(path, "".join(text.replace("/", "\t").replace(" ", "\n") + "\n\n" for text in sentences))
