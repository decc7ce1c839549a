"""The rules for starting, resuming and overwriting a run."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import has_length
from transformers.utils import CONFIG_NAME

from ..hub import cards, pushes
from ..messages import first_few
from ..models.adapters import HEAD_CONFIG_FILE
from ..models.relabel import are_names
from . import run_folder
from .checkpoints import is_loaded_sharded
from .ranks import on_writers, tell

logger = logging.getLogger(__name__)

_DEFINING = (
    *("objective", "mle_objective", "mle_weight", "mle_steps"),
    *("adversarial_step", "word_masking", "token_loss_weight"),
)
_COMPARED = (
    *("seed", "learning_rate", "crf_learning_rate", "lr_scheduler_type", "warmup_steps", "reset_optimizer_at_switch"),
    *("structured_learning_rate", "structured_lr_scheduler_type", "structured_warmup_steps"),
)
_ELSEWHERE = "Choose another output_dir, or set overwrite_output_dir to replace it."


def _lies_in(folder: Path, checkpoint: Any) -> bool:
    return bool(checkpoint) and Path(checkpoint).resolve().parent == folder.resolve()


def _refuse_to_replace(folder: Path) -> None:
    if run_folder.holds_finished_run(folder):
        raise ValueError(f"{folder} holds a finished run. {_ELSEWHERE}")
    if run_folder.holds_model(folder):
        raise ValueError(f"{folder} holds a model, which this run would replace. {_ELSEWHERE}")


def _refuse_other_labels(checkpoint: Path, head: Any) -> None:
    """Its weights would load all the same, and each label would get another's."""
    for file in filter(Path.exists, (checkpoint / CONFIG_NAME, checkpoint / HEAD_CONFIG_FILE)):
        named = json.loads(file.read_bytes()).get("id2label") or {}
        then, now = [str(named[key]) for key in sorted(named, key=int)], list(head.labels)
        if then != now and are_names(then):
            lost, new = [name for name in then if name not in now], [name for name in now if name not in then]
            changes = [f"{first_few(names)} {how}" for names, how in ((lost, "gone"), (new, "new")) if names]
            raise ValueError(
                f"The labels have changed since {checkpoint} ({'; '.join(changes) or 'in their order'}), so the run "
                "cannot resume. Start afresh with overwrite_output_dir, or in another output_dir."
            )


class OutputDir(TrainerCallback):
    """Decides where a run goes on from, and guards what other runs have left."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.own_folder: Path | None = None  # where this trainer has run before
        self.foreign_model: Path | None = None  # another run's, which `save_model` must not replace
        self.resumed_from: Path | None = None

    def begin(self, folder: Path, resume: Any) -> str | None:
        """Make `folder` ready, and return the checkpoint to resume from."""
        self.resumes_last, self.foreign_model = resume is True, None
        checkpoint = self._last_checkpoint(folder) if self.resumes_last else Path(resume) if resume else None
        if self.resumes_last and checkpoint is None:
            raise ValueError(f"{folder} holds no whole checkpoint to resume from")
        if checkpoint is not None:
            self._check_resumable(checkpoint)
        if not _lies_in(folder, checkpoint) and any(on_writers(self.trainer.args, lambda: self._make_room(folder))):
            self.foreign_model = folder.resolve()
        self.own_folder, self.resumed_from = None if self.foreign_model else folder, checkpoint
        return None if checkpoint is None else str(checkpoint)

    @contextmanager
    def saving(self, folder: Path) -> Iterator[Path]:
        """Yields the folder to write a model to, which then replaces the one in `folder`."""
        args = self.trainer.args
        if folder.name == run_folder.STAGING:  # a checkpoint, which is renamed as a whole
            yield folder
            return
        if folder.resolve() == self.foreign_model and not args.overwrite_output_dir:
            raise ValueError(
                f"{folder} holds another run's model. Save to another folder, or set overwrite_output_dir."
            )
        with run_folder.replacing(folder, args.should_save) as staged:
            yield staged
            if not args.should_save:
                return
            if (folder / cards.CARD_FILE).exists():
                (staged / cards.CARD_FILE).unlink(missing_ok=True)  # PEFT's blank one
            saved = set(pushes.files_under(staged))
        replaces_all = args.overwrite_output_dir and folder == Path(args.output_dir)
        for pattern in pushes.MODEL_FILES if replaces_all else pushes.WEIGHT_FILES if CONFIG_NAME in saved else ():
            for stale in (path for path in folder.glob(pattern) if path.name not in saved):
                stale.unlink()

    def _last_checkpoint(self, folder: Path) -> Path | None:
        args = self.trainer.args

        def usable_steps() -> set[int]:
            steps = set()
            for step, path in run_folder.checkpoints(folder).items():
                if run_folder.is_whole(path) and (args.save_only_model or run_folder.has_optimizer(path)):
                    steps.add(step)
                else:
                    logger.warning("%s is incomplete, so the run will not resume from it.", path)
            return steps

        steps = set.intersection(*on_writers(args, usable_steps))
        return folder / f"checkpoint-{max(steps)}" if steps else None

    def _check_resumable(self, checkpoint: Path) -> None:
        if is_loaded_sharded(self.trainer):
            raise ValueError(
                "A model sharded by distributed_config cannot resume, since Transformers does not save its optimizer. "
                "Load the checkpoint as the model of a new run, or shard with fsdp=True."
            )
        if not run_folder.is_whole(checkpoint):
            raise ValueError(f"{checkpoint} is no whole checkpoint. resume_from_checkpoint=True finds the last one.")
        if getattr(self.trainer.head, "has_labels", False):
            _refuse_other_labels(checkpoint, self.trainer.head)
        if not run_folder.has_optimizer(checkpoint):
            logger.warning("%s holds only the model, so the optimizer and the schedule start afresh.", checkpoint)

    def _make_room(self, folder: Path) -> bool:
        """Deal with what an earlier run left, and say whether its model is still there to protect."""
        trainer = self.trainer
        if trainer.args.overwrite_output_dir:
            run_folder.clear(folder)
            return False
        saves, foreign = trainer.args.save_strategy != "no", folder != self.own_folder
        if saves and foreign:
            _refuse_to_replace(folder)
        keeps_switch = trainer.phases.mle_steps is not None and trainer.eval_dataset is not None
        if (saves or keeps_switch) and (aside := run_folder.set_aside(folder)):
            logger.warning("This run does not go on from the checkpoints in %s; they are now in %s.", folder, aside)
        if protected := foreign and run_folder.holds_model(folder):
            logger.warning("%s holds another run's model, so this one cannot be saved there. %s", folder, _ELSEWHERE)
        return protected

    def plan(self) -> dict[str, Any]:
        """The settings that a resumed run is compared with."""
        trainer, args = self.trainer, self.trainer.args
        plan = trainer.phases.record(trainer.state.max_steps) | {name: getattr(args, name) for name in _COMPARED}
        return plan | {
            "mle_steps": None if trainer.phases.mle_steps is None else plan["mle_steps"],
            "training rows": len(trainer.train_dataset) if has_length(trainer.train_dataset) else None,
            "rows in a step": trainer.get_total_train_batch_size(args),
        }

    def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
        checkpoint = self.resumed_from
        if checkpoint is None or self.trainer.is_branch or not (checkpoint / run_folder.PLAN).exists():
            return
        then = json.loads((checkpoint / run_folder.PLAN).read_bytes())
        self.trainer.phases = self.trainer.phases.resumed(then, args)
        now = json.loads(json.dumps(self.plan()))
        changed = [key for key in now if key in then and then[key] != now[key]]
        changes = "; ".join(f"{key} was {json.dumps(then[key])} and is {json.dumps(now[key])}" for key in changed)
        if self.resumes_last and any(key in _DEFINING for key in changed):
            raise ValueError(
                f"{checkpoint} belongs to a run with other settings: {changes}. To go on from it all the same, give "
                "its path as resume_from_checkpoint. To start afresh, choose another output_dir."
            )
        if changed:
            tell(args, f"Resuming from {checkpoint} with other settings: {changes}.")

    @contextmanager
    def whole_run(self) -> Iterator[Any]:
        """For a command that trains, saves and scores: yields `resume_from_checkpoint`, so that repeating it resumes.

        The run counts as unfinished until the block ends.
        """
        args, folder = self.trainer.args, Path(self.trainer.args.output_dir)
        marker, resume = folder / run_folder.UNFINISHED, args.resume_from_checkpoint
        named_here = resume is not True and _lies_in(folder, resume)
        if resume is True and self._last_checkpoint(folder) is None:  # a recipe's first attempt
            resume = None

        def mark() -> bool:
            if resume is not True and not named_here:
                if args.overwrite_output_dir:
                    run_folder.clear(folder)  # before the marker, or the old checkpoints could pass for this run's
                elif not marker.exists():
                    _refuse_to_replace(folder)
                    if (folder / CONFIG_NAME).exists() or cards.is_foreign(folder / cards.CARD_FILE):
                        name = CONFIG_NAME if (folder / CONFIG_NAME).exists() else cards.CARD_FILE
                        raise ValueError(f"{folder} holds a {name}, which this run would replace. {_ELSEWHERE}")
            interrupted = marker.exists()
            marker.touch()
            return interrupted

        interrupted = all(on_writers(args, mark))
        goes_on = not named_here and (resume is True or not resume or interrupted)
        if goes_on and (last := self._last_checkpoint(folder)):
            tell(args, f"Resuming the run in {folder} from {last.name}.")
            resume = True
        try:
            yield resume
        except ValueError:
            if not interrupted and not self.trainer.steps_taken:  # refused before the first step: nothing has changed
                marker.unlink(missing_ok=True)
            raise
        except KeyboardInterrupt:
            saved = run_folder.checkpoints(folder)
            flag = ", without overwrite_output_dir," if args.overwrite_output_dir else ""
            then = f"The same command{flag} resumes from step {max(saved)}" if saved else "No checkpoint was saved yet"
            raise KeyboardInterrupt(f"Interrupted at step {self.trainer.state.global_step}. {then}.") from None
        on_writers(args, marker.unlink)
