"""A base model has one fingerprint, in a folder or linked as in the Hub's cache."""

import hashlib

from hf_structured.training.run import fingerprints
from tests import tiny


def test_a_cached_file_gives_the_fingerprint_of_its_content(tmp_path):
    folder = tmp_path / "model"
    tiny.tagger().save_pretrained(folder)
    plain = fingerprints.of_model(str(folder))
    weights = folder / "model.safetensors"
    (tmp_path / "blobs").mkdir()
    weights.symlink_to(weights.rename(tmp_path / "blobs" / hashlib.sha256(weights.read_bytes()).hexdigest()))
    assert plain is not None and fingerprints.of_model(str(folder)) == plain
