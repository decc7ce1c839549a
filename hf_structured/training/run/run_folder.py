"""The files of a run: which checkpoints are whole, and changes that are safe to interrupt at any moment."""

import itertools
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open
from transformers.utils import CONFIG_NAME

from ...models.head import Options
from ...models.locating import HEAD_CONFIG_FILE

STATE = "trainer_state.json"
PLAN = "training_plan.json"  # beside config.json, which an adapter's checkpoint lacks
BEST = "best checkpoint"  # the plan's entry for it, from the run's folder
UNFINISHED = ".unfinished"  # lies in a command's folder until its last result is written
STAGING = ".saving"  # where all the ranks write their parts of a checkpoint
_DISCARDED = ".deleting"


def checkpoints(folder: Path) -> dict[int, Path]:
    """By step, oldest first, whole or not."""
    named = ((re.fullmatch(r"checkpoint-(\d+)", path.name), path) for path in folder.glob("checkpoint-*/"))
    return dict(sorted((int(match[1]), path) for match, path in named if match))


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("*model*.safetensors")) or any(folder.glob("pytorch_model*"))


def is_whole(checkpoint: Path) -> bool:
    """Ours appear whole or not at all, but a copy or another program's checkpoint may be cut short."""
    try:
        json.loads((checkpoint / STATE).read_bytes())
        for weights in checkpoint.glob("*.safetensors"):
            with safe_open(weights, "pt"):
                pass
    except (OSError, ValueError, SafetensorError):
        return False
    archives = [path for path in checkpoint.iterdir() if path.suffix in (".pt", ".pth", ".bin")]
    return _has_weights(checkpoint) and all(map(zipfile.is_zipfile, archives))


def config_of(checkpoint: Path) -> Options:
    """As it was written, of a full model or of an adapter."""
    files = filter(Path.exists, (checkpoint / CONFIG_NAME, checkpoint / HEAD_CONFIG_FILE))
    return next((json.loads(file.read_bytes()) for file in files), {})


def has_optimizer(checkpoint: Path) -> bool:
    return (checkpoint / "scheduler.pt").exists() and any(checkpoint.glob("optimizer*"))


def holds_model(folder: Path) -> bool:
    """Anyone's, but for that of a command which has not finished."""
    return _has_weights(folder) and not (folder / UNFINISHED).exists()


def is_in_checkpoint(path: Path, folder: Path) -> bool:
    return any(path.resolve().is_relative_to(checkpoint.resolve()) for checkpoint in checkpoints(folder).values())


def discard(path: Path) -> None:
    """Rename, then delete, so that no half-deleted folder keeps a checkpoint's name."""
    bin_ = path.with_name(_DISCARDED)
    shutil.rmtree(bin_, ignore_errors=True)
    if path.exists():
        shutil.rmtree(path.rename(bin_))


@contextmanager
def explaining_failure(folder: Path) -> Iterator[None]:
    """If a write to a draft in `folder` fails, say so in one line."""
    try:
        yield
    except Exception as error:
        # safetensors, tokenizers and torch.save each have an exception of their own.
        if not isinstance(error, OSError) and not re.search(r"os error|inline_container|iostream", str(error)):
            raise
        free = shutil.disk_usage(folder).free
        cause = re.search(r"[A-Z][\w /-]+(?= \(os error)", str(error))
        reason = getattr(error, "strerror", None) or (cause[0] if cause else "The write failed; the disk may be full")
        raise OSError(
            f"Could not save to {folder}. {reason} ({free / 1e6:,.0f} MB were free). What was there is unharmed."
        ) from error


def unused_name(folder: Path, pattern: str) -> Path:
    return next(path for n in itertools.count(1) if not (path := folder / pattern.format(n)).exists())


def clear(folder: Path) -> None:
    """Delete a run's checkpoints and results. Its model stays until it is saved over."""
    for path in checkpoints(folder).values():
        discard(path)
    for name in (STATE, "all_results.json"):
        (folder / name).unlink(missing_ok=True)
