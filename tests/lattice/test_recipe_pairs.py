"""The script that makes the repair recipes' pairs, on a synthetic treebank."""

import random
import runpy
from pathlib import Path

import pytest
from rapidfuzz.distance import OSA

from hf_structured.formats.readers.pairs import read_pairs

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "recipes" / "repair_pairs.py"))


def test_marks_stay_only_inside_words_and_numbers():
    text = 'Well, "Ann" didn\'t pay $3.50 (really)...'
    assert SCRIPT["without_case_and_punctuation"](text, None) == "well ann didn't pay $3.50 really"


def test_a_fifth_of_the_words_get_one_typo():
    words = SCRIPT["with_typos"](" ".join(["Keyboard"] * 2000), random.Random(0)).split()
    distances = [OSA.distance(word, "Keyboard") for word in words]
    assert set(distances) == {0, 1} and sum(distances) / len(words) == pytest.approx(0.2, abs=0.03)
    assert {word[0] for word in words} == {"K"}


@pytest.mark.parametrize("task", SCRIPT["TASKS"])
def test_no_sentence_is_in_two_splits(tmp_path, task):
    for split, numbers in (("dev", range(12)), ("test", range(10, 15))):
        text = "".join(f"# text = Room {number} is free, Ann.\r\n\r\n" for number in numbers)
        (tmp_path / f"en_ewt-ud-{split}.conllu").write_bytes(text.encode())
    SCRIPT["write_pairs"](task, str(tmp_path), tmp_path)
    splits = [read_pairs(tmp_path / f"{name}.jsonl").rows for name in ("train", "validation", "test")]
    targets = [{row["references"][0] for row in rows} for rows in splits]
    assert list(map(len, targets)) == [10, 2, 3] and len(set.union(*targets)) == 15
