"""The files of a run: which checkpoints are whole, and changes that are safe to interrupt at any moment."""

import itertools
import json
import re
import shutil
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open

STATE = "trainer_state.json"
PLAN = "training_plan.json"  # beside config.json, which an adapter's checkpoint lacks
UNFINISHED = ".unfinished"  # lies in a command's folder until its last result is written
STAGING = ".saving"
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


def has_optimizer(checkpoint: Path) -> bool:
    return (checkpoint / "scheduler.pt").exists() and any(checkpoint.glob("optimizer*"))


def holds_trained_model(folder: Path) -> bool:
    return _has_weights(folder) and (folder / "training_args.bin").exists() and not (folder / UNFINISHED).exists()


def holds_finished_run(folder: Path) -> bool:
    if (folder / UNFINISHED).exists():
        return False
    states = (json.loads((path / STATE).read_bytes()) for path in checkpoints(folder).values() if is_whole(path))
    return holds_trained_model(folder) or any(state["global_step"] >= state["max_steps"] for state in states)


def discard(path: Path) -> None:
    """Rename, then delete, so that no half-deleted folder keeps a checkpoint's name."""
    bin_ = path.with_name(_DISCARDED)
    shutil.rmtree(bin_, ignore_errors=True)
    if path.exists():
        shutil.rmtree(path.rename(bin_))


def publish(staged: Path, checkpoint: Path) -> None:
    discard(checkpoint)
    staged.rename(checkpoint)


def rotate(folder: Path, step: int, limit: int, best: str | None, kept: int | None) -> None:
    """Delete the oldest checkpoints beyond `limit`. That of step `kept` does not count; `step` and `best` stay."""
    counted = {at: path for at, path in checkpoints(folder).items() if at <= step and at != kept}
    spare = [path for at, path in counted.items() if at != step and not (best and path == Path(best))]
    for path in spare[: max(0, len(counted) - limit)]:
        discard(path)


def clear(folder: Path) -> None:
    """Delete a run's checkpoints and results. Its model stays until it is saved over, since it may be the input."""
    for path in checkpoints(folder).values():
        discard(path)
    for name in (STATE, "all_results.json"):
        (folder / name).unlink(missing_ok=True)


def set_aside(folder: Path) -> Path | None:
    """Move the checkpoints to a new subfolder, where no new run overwrites them or resumes from them."""
    if not (found := checkpoints(folder)):
        return None
    aside = next(path for n in itertools.count(1) if not (path := folder / f"earlier-run-{n}").exists())
    aside.mkdir()
    for path in found.values():
        path.rename(aside / path.name)
    return aside
