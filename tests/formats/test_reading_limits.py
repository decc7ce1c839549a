"""Small files that would fill the memory or the disk."""

import functools
import gzip
import http.server
import io
import json
import shutil
import tarfile
import threading
import zipfile
import zlib

import pytest

import hf_structured as hs
from tests.formats.reading import entities

MANY = 1_000_001
GROWTH = "unpacks to more than 50,000,000 bytes"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.DOWNLOADED_DATASETS_PATH", tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("name", "text", "read", "message"),
    [
        ("a.conll", lambda: "a O\n" * MANY, "load_tagged", "line 1: the sentence has more than 1,000,000 words"),
        ("a.tsv", lambda: "a " * MANY + "\tb\n", "load_pairs", "line 1: the text has more than 1,000,000 words"),
        ("a.jsonl", lambda: json.dumps({"text": "a " * MANY, "label": []}), "load_tagged", "1,000,000 words"),
        ("a.jsonl", lambda: '{"text": "a", "x": ' + "[" * 200 + "]" * 200 + "}", "load_tagged", "100 levels"),
        ("a.ptb", lambda: "(S " * 2000 + "(X a)" + ")" * 2000, "load_spans", "1,000 levels"),
        ("a.top", lambda: "[IN:A " * 2000 + "a" + " ]" * 2000, "load_spans", "1,000 levels"),
        ("a.csv", lambda: "source,target" + "," * 5000 + "\n" + "a,b\n" * 5000, "load_pairs", "20,000,000 cells"),
    ],
)
def test_a_limit_holds_while_reading(name, text, read, message, tmp_path):
    (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress(text().encode(), 1))
    with pytest.raises(ValueError, match=message):
        getattr(hs, read)(path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.jsonl.gz", "a.xlsx", "a.spacy"])
def test_what_unpacks_too_far_is_refused_and_leaves_nothing(name, tmp_path):
    if library := {"a.xlsx": "openpyxl", "a.spacy": "spacy"}.get(name):
        pytest.importorskip(library)
    content, path = (json.dumps({"text": "a", "label": [], "x": "a" * 100_000}) + "\n").encode() * 510, tmp_path / name
    if name == "a.tar.gz":
        with tarfile.open(path, "w:gz") as archive:
            (member := tarfile.TarInfo("a.jsonl")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    elif name in ("a.zip", "a.xlsx"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.jsonl", content)
    else:
        path.write_bytes((zlib if library else gzip).compress(content))
    with pytest.raises(ValueError, match=GROWTH):
        hs.load_tagged(path)
    assert [*tmp_path.iterdir()] == [path]


def test_aligned_files_in_an_archive(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for name, text in {"seq.in": "to Orsk\n", "seq.out": "O B-LOC\n", "label": "go\n"}.items():
            archive.writestr(name, text)
    assert entities(hs.load_tagged(path)) == [[("LOC", "Orsk")]]
    assert [span["label"] for span in hs.load_spans(path, intents="label")[0]["spans"]] == ["IN:go", "SL:LOC"]


def test_an_archive_and_aligned_files_at_a_url_are_downloaded_once(tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/seq.in").write_text("to Orsk\n")
    (tmp_path / "corpus/seq.out").write_text("O B-LOC\n")
    for kind in ("zip", "gztar"):
        shutil.make_archive(tmp_path / "all", kind, tmp_path / "corpus")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [
            f"http://127.0.0.1:{server.server_port}/{name}?v=1" for name in ("all.zip", "all.tar.gz", "corpus/seq.in")
        ]
        served = [entities(hs.load_tagged(url)) for url in urls]
        server.shutdown()
    assert served == [entities(hs.load_tagged(url)) for url in urls] == [[[("LOC", "Orsk")]]] * 3


def test_a_sheet_with_one_far_cell_is_refused(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["source", "target"])
    book.active["XFD2"] = book.active["A1500"] = "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="20,000,000 cells"):
        hs.load_pairs(tmp_path / "a.xlsx")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_is_read_in_place(kind, tmp_path, cache):
    (tmp_path / "corpus/inner").mkdir(parents=True)
    (tmp_path / "corpus/a.conll").write_text("Ada B-PER\n")
    (tmp_path / "corpus/inner/b.conll.gz").write_bytes(gzip.compress(b"Orsk B-LOC\n"))
    path = shutil.make_archive(tmp_path / "all", kind, tmp_path / "corpus")
    assert entities(hs.load_tagged(path)) == [[("PER", "Ada")], [("LOC", "Orsk")]]
    assert not cache.exists()
    with open(path, "r+b") as file:
        file.truncate(100)
    with pytest.raises(ValueError, match="cannot be unpacked"):
        hs.load_tagged(path)
