"""What a kill at any moment of a save leaves."""

import os
import shutil
from functools import partial

import pytest

import hf_structured as hs
from tests import lookup, tiny
from tests.commands import column_file, written
from tests.serving.models import TEXTS, randomised


def states(folder, save):
    """Copies of the folder as it is before each rename and deletion, and at the end."""
    copies = []

    def copy():
        copies.append(shutil.copytree(folder, folder.with_name(f"state-{len(copies)}")))

    def noted(change, *paths, **options):
        if any(str(path).startswith(str(folder)) for path in paths):
            copy()
        return change(*paths, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, partial(noted, getattr(os, name)))
        save()
    copy()
    return copies


def answers(folder):
    try:
        return hs.pipeline("ner", folder)(TEXTS[:9])
    except ValueError as error:
        assert "was interrupted" in str(error)
        return None


def test_an_export_is_the_old_one_or_the_new_one_or_refuses(tagger, tmp_path):
    labels = [label.replace("LOC", "GPE") for label in tiny.TAGS]
    source = lookup.saved(randomised(seed=1, labels=labels, window=16), tmp_path / "source")
    folder = shutil.copytree(tagger[1], tmp_path / "export")
    written(folder / "notes.txt", "Mine.")
    copies = states(folder, lambda: hs.export(source, folder))
    old, new, found = answers(tagger[1]), answers(folder), [*map(answers, copies)]
    assert old != new and all(one in (old, new, None) for one in found) and found[0] == old
    assert all((copy / "notes.txt").read_text() == "Mine." for copy in copies)
    hs.export(source, stopped := copies[found.index(None) + 1])
    assert answers(stopped) == new


def test_a_model_that_is_calibrated_in_place_is_never_lost(tmp_path):
    folder, dev = tmp_path / "model", column_file(tmp_path / "dev.conll", "ann/B-PER", "ann/O", "rome/B-LOC")
    old = answers(lookup.saved(lookup.tagger(), folder))
    copies = states(folder, lambda: hs.calibrate(folder, dev, folder))
    new, found = answers(folder), [*map(answers, copies)]
    assert old != new and None in found and all(one in (old, new, None) for one in found)
    for copy in (copy for copy, one in zip(copies, found, strict=True) if one is None):
        hs.calibrate(copy, dev, copy)
        assert answers(copy) == new
