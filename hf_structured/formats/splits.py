"""Where a run's train, validation and test data come from."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .corpus import Corpus, Row
from .io.files import Paths, is_url
from .warnings import gathered

SPLITS = ("train", "validation", "test")


@dataclass
class Sources:
    """Files, named from `data_dir` (a folder or a URL) if it is given, or a `datasets` name."""

    train_file: str | list[str] | None = None
    validation_file: str | list[str] | None = None
    test_file: str | list[str] | None = None
    train_target_file: str | list[str] | None = None
    validation_target_file: str | list[str] | None = None
    test_target_file: str | list[str] | None = None
    data_dir: str | None = None
    dataset_name: str | None = None
    dataset_config_name: str | None = None
    dataset_revision: str | None = None
    max_train_samples: int | None = None
    max_eval_samples: int | None = None

    def load(
        self, read_file: Callable[..., Corpus], read_dataset: Callable[..., Corpus], options: dict[str, object]
    ) -> dict[str, Corpus]:
        files = {split: (getattr(self, f"{split}_file"), getattr(self, f"{split}_target_file")) for split in SPLITS}
        for split, (source, target) in files.items():
            if target and not source:
                raise ValueError(f"{split}_target_file needs its {split}_file")
        if bool(self.dataset_name) == any(source for source, _ in files.values()):
            raise ValueError("Name the data one way: with train_file and the other files, or with dataset_name")
        if self.dataset_name:
            options = {key: value for key, value in options.items() if key not in ("encoding", "format")}
            readers = {split: partial(read_dataset, rows) for split, rows in self._datasets().items()}
        else:
            readers = {
                split: partial(read_file, self._located(source), target_path=target and self._located(target))
                for split, (source, target) in files.items()
                if source
            }
        splits = {}
        for split, read in readers.items():
            with gathered() as warnings:
                corpus = _sample(read(**options), self.max_train_samples if split == "train" else self.max_eval_samples)
            splits[split] = replace(corpus, warnings=warnings)
        return splits

    def _datasets(self) -> dict[str, Iterable[Row]]:
        from datasets import load_dataset

        found = load_dataset(self.dataset_name, self.dataset_config_name, revision=self.dataset_revision)
        names = {"train": ["train"], "validation": ["validation", "dev", "valid"], "test": ["test"]}
        return {split: found[name] for split in SPLITS for name in reversed(names[split]) if name in found}

    def _located(self, names: str | list[str]) -> Paths:
        return [*map(self._path, names)] if isinstance(names, list | tuple) else self._path(names)

    def _path(self, name: str) -> str | Path:
        if self.data_dir and is_url(self.data_dir) and not Path(name).is_absolute() and not is_url(name):
            name = f"{self.data_dir.rstrip('/')}/{name}"
        if is_url(name):
            return name
        path = Path(self.data_dir or "").expanduser() / Path(name).expanduser()
        # A local copy of a gzipped source is usually unpacked.
        unpacked = path.with_suffix("")
        return unpacked if path.suffix == ".gz" and not path.exists() and unpacked.exists() else path


def _sample(corpus: Corpus, limit: int | None) -> Corpus:
    """At most `limit` rows, in their order. They are drawn, always alike, since a file's first rows are often alike."""
    if limit is None or limit >= len(corpus.rows):
        return corpus
    if limit < 1:
        raise ValueError(f"max_train_samples and max_eval_samples must be at least 1, not {limit}")
    return corpus.subset(sorted(random.Random(0).sample(range(len(corpus.rows)), limit)))
