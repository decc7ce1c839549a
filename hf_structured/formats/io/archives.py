"""Zip and tar archives, read in place."""

import lzma
import posixpath
import tarfile
import weakref
import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from fsspec.compression import compr
from fsspec.implementations.tar import TarFileSystem
from fsspec.implementations.zip import ZipFileSystem

from .limits import check_growth

UNPACKING_ERRORS = (EOFError, OSError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


class Archive:
    """`members` has each file's entry by its path inside."""

    def __init__(self, name: str, path: Path, suffix: str, compression: str | None) -> None:
        size = path.stat().st_size
        source: IO[bytes]
        if compression:
            # Each step back in a compressed tar would unpack it again from the start. This copy has no name on disk.
            source = TemporaryFile()  # noqa: SIM115
            with path.open("rb") as packed, compr[compression](packed, mode="rb") as stream:
                while source.write(stream.read(2**20)):
                    check_growth(name, size, source.tell())
            source.seek(0)
            source.original = "copy.tar"  # type: ignore[attr-defined]  # fsspec takes the compression from a name
        else:
            source = path.open("rb")
        weakref.finalize(self, source.close)
        self.files = ZipFileSystem(source) if suffix == ".zip" else TarFileSystem(source)
        self.files.exists("")  # which fills `dir_cache`
        entries = (entry for entry in self.files.dir_cache.values() if entry["type"] == "file")
        self.members = {posixpath.normpath(entry["name"]).lstrip("/"): entry for entry in entries}
        check_growth(name, size, sum(entry["size"] for entry in self.members.values()))

    def open(self, member: str) -> IO[bytes]:
        try:
            return self.files.open(self.members[member]["name"])
        except (KeyError, RuntimeError) as error:  # a link to nothing, a password, or a method that Python lacks
            raise OSError(error) from None
