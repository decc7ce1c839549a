"""The manual's links lead somewhere, and its reference matches the code."""

import argparse
import dataclasses
import inspect
import re

import pytest
import transformers

import hf_structured as hs
from hf_structured.cli.main import COMMANDS
from hf_structured.formats.splits import Sources
from hf_structured.tasks import TASKS
from tests.pages import PAGES, ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"\]\(.*?\)|[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("name", hs.__all__)
def test_the_reference_gives_each_name_with_its_arguments_and_defaults(name):
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    (arguments,) = re.findall(rf"^\| `{name}(\(.*?\))?` \|", reference, re.MULTILINE)
    if not arguments:  # those that take the stock arguments
        assert "Structured" in name
        return
    documented = inspect.signature(eval(f"lambda {arguments[1:-1]}: None", {n: getattr(hs, n) for n in hs.__all__}))
    actual = inspect.signature(getattr(hs, name)).parameters
    actual = [p for p in actual.values() if p.name not in ("scale", "times_length")]
    fields = getattr(getattr(hs, name), "__dataclass_fields__", {})
    assert [(p.name, p.kind, p.default) for p in documented.parameters.values()] == [
        (p.name, p.kind, fields[p.name].default_factory() if repr(p.default) == "<factory>" else p.default)
        for p in actual
    ]


def field_names(cls):
    return {field.name for field in dataclasses.fields(cls) if field.init}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_gives_each_flag(command):
    parser = argparse.ArgumentParser(add_help=False)
    COMMANDS[command].add_arguments(parser)
    documented = re.findall(r"--\w+", (ROOT / "docs" / "commands.md").read_text(encoding="utf-8"))
    flags = {flag.replace("-", "_") for flag in re.findall(r"^  --([\w-]+)", parser.format_help(), re.MULTILINE)}
    assert not {f"--{flag}" for flag in flags if flag != "compare"} - set(documented)


def test_the_manual_gives_each_key():
    keys = field_names(hs.StructuredTrainingArguments) - field_names(transformers.TrainingArguments)
    keys |= field_names(Sources)
    for task in TASKS.values():
        keys |= {*task.auto_class.option_defaults(), *inspect.signature(task.read_file).parameters} - {"path"}
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    assert sorted(keys - set(re.findall(r"`(\w+)", manual))) == []
