"""The examples in the docstrings of the public names print what they show."""

import doctest

import pytest
import torch

import hf_structured as hs


@pytest.mark.parametrize("name", hs.__all__)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(hs, name)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    report = []
    for example in doctest.DocTestFinder().find(public, name, globs={"hs": hs, "torch": torch}):
        runner.run(example, out=report.append)
    assert not runner.failures, "".join(report)


def test_every_public_class_has_an_example():
    classes = {name: getattr(hs, name) for name in hs.__all__ if isinstance(getattr(hs, name), type)}
    assert not [name for name, cls in classes.items() if ">>> " not in (cls.__doc__ or "")]
