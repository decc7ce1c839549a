import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text byte for byte, and gives the file's path."""

    def write(name, text, encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return write
