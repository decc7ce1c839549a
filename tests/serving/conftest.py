import pytest

import hf_structured as hs
from tests import lookup
from tests.serving.models import randomised

pytest.importorskip("onnxruntime")


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    """A saved tagger with a window of 16 tokens, and its export."""
    folder = tmp_path_factory.mktemp("tagger")
    source = lookup.saved(randomised(window=16), folder / "source")
    hs.export(source, folder / "export")
    return source, folder / "export"
