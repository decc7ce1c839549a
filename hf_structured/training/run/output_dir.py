"""The rules for starting, resuming and overwriting a run."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer import TRAINING_ARGS_NAME
from transformers.trainer_utils import has_length
from transformers.utils import CONFIG_NAME

from ...hub import cards, pushes
from ...hub.privacy import redacted
from ...messages import first_few
from ...models.adapters import HEAD_CONFIG_FILE
from ...models.relabel import are_names
from ..plan.resuming import differs, kept_arguments, read_plan
from ..ranks import on_writers, tell
from . import fingerprints, run_folder
from .checkpoints import is_loaded_sharded

logger = logging.getLogger(__name__)

_DEFINING = (
    *("objective", "mle_objective", "mle_weight", "mle_steps"),
    *("adversarial_step", "word_masking", "token_loss_weight"),
)
_COMPARED = (
    *("seed", "learning_rate", "crf_learning_rate", "lr_scheduler_type", "warmup_steps", "reset_optimizer_at_switch"),
    *("structured_learning_rate", "structured_lr_scheduler_type", "structured_warmup_steps"),
)
_WRITTEN = (
    *(*pushes.MODEL_FILES, cards.CARD_FILE, cards.PLOT_FILE, run_folder.STATE, TRAINING_ARGS_NAME, "all_results.json"),
    *("generation_config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("comparison.json", "comparison.md"),
)
_ELSEWHERE = "Choose another output_dir, or set overwrite_output_dir to replace it."


def _lies_in(folder: Path, checkpoint: Any) -> bool:
    return bool(checkpoint) and Path(checkpoint).resolve().parent == folder.resolve()


def _refuse_to_replace(folder: Path) -> None:
    if run_folder.holds_finished_run(folder):
        raise ValueError(f"{folder} holds a finished run. {_ELSEWHERE}")
    if run_folder.holds_model(folder):
        raise ValueError(f"{folder} holds a model, which this run would replace. {_ELSEWHERE}")


def _is_of_run(model: Path, folder: Path) -> bool:
    return model.resolve() == folder.resolve() or run_folder.is_in_checkpoint(model, folder)


def refuse_to_lose(source: Path, folder: Path, overwrites: bool) -> None:
    """Refuse a run in `folder` that would replace, move or delete a file or a model which it reads."""
    is_beside = source.resolve().parent == folder.resolve() and source.is_file()
    is_replaced = is_beside and any(map(source.resolve().match, _WRITTEN))
    is_overwritten = overwrites and source.resolve() == folder.resolve()
    if is_replaced or is_overwritten or run_folder.is_in_checkpoint(source, folder):
        raise ValueError(f"This run reads {source}, and would replace it. Choose another output_dir.")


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
        self.saved_plan: dict = {}  # of that checkpoint
        self.source_rows: object = None  # the training rows as they were read, if a model has added to them since
        self.inputs: dict[str, str | None] = {}  # their fingerprints

    def begin(self, folder: Path, resume: Any) -> str | None:
        """Make `folder` ready, and return the checkpoint to resume from."""
        self.resumes_last, self.foreign_model = resume is True, None
        checkpoint = self._last_checkpoint(folder) if self.resumes_last else Path(resume) if resume else None
        if self.resumes_last and checkpoint is None:
            raise ValueError(f"{folder} holds no whole checkpoint to resume from")
        if checkpoint is not None:
            self._check_resumable(checkpoint)
        self.saved_plan, self.inputs = read_plan(checkpoint), self._fingerprints(checkpoint)
        if checkpoint is not None:
            self._refuse_other_inputs(checkpoint)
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
            (folder / cards.CARD_FILE).unlink(missing_ok=True)  # PEFT's blank one, which names the base's path
            return
        if folder.resolve() == self.foreign_model and not args.overwrite_output_dir:
            raise ValueError(
                f"{folder} holds another run's model. Save to another folder, or set overwrite_output_dir."
            )
        with run_folder.replacing(folder, args.should_save) as staged:
            yield staged
            if not args.should_save:
                return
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

    @property
    def _base(self) -> str:
        """The model that the run starts from. Under `model_init` it may have been released."""
        return getattr(self.trainer.head, "name_or_path", "") or ""

    def _fingerprints(self, checkpoint: Path | None) -> dict[str, str | None]:
        trainer, base, tokenizer = self.trainer, self._base, self.trainer.text_tokenizer
        config = getattr(trainer.head, "config", None)
        # A model that was loaded from the run itself is no other base.
        is_own = checkpoint is not None and _is_of_run(Path(base), checkpoint.parent)
        return {
            "training rows": fingerprints.of_rows(self.source_rows or trainer.train_dataset),
            "validation rows": fingerprints.of_rows(trainer.eval_dataset),
            "tokenizer": tokenizer and fingerprints.of_values(sorted(tokenizer.get_vocab().items())),
            "base model": None
            if is_own
            else fingerprints.of_model(base, revision=getattr(config, "_commit_hash", None)),
        }

    def _refuse_other_inputs(self, checkpoint: Path) -> None:
        """Checkpoints of formats 1 and 2 have no fingerprints."""
        then = self.saved_plan.get("inputs", {})
        if changed := [name for name, now in self.inputs.items() if now and then.get(name) not in (None, now)]:
            raise ValueError(
                f"The run cannot resume: since {checkpoint}, there is a change in the {' and the '.join(changed)}. "
                "Undo it, or start afresh with overwrite_output_dir or in another output_dir. To train on from those "
                "weights, load the checkpoint as the model of a new run."
            )
        self.inputs = {name: now or then.get(name) for name, now in self.inputs.items()}

    def _make_room(self, folder: Path) -> bool:
        """Deal with what an earlier run left, and say whether its model is still there to protect."""
        trainer = self.trainer
        if self._base and self.own_folder != folder:
            refuse_to_lose(Path(self._base), folder, trainer.args.overwrite_output_dir)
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
        plan = redacted(trainer.phases.record(trainer.state.max_steps))
        plan |= {name: getattr(args, name) for name in _COMPARED}
        return plan | {
            "mle_steps": None if trainer.phases.mle_steps is None else plan["mle_steps"],
            "training rows": len(trainer.train_dataset) if has_length(trainer.train_dataset) else None,
            "rows in a step": trainer.get_total_train_batch_size(args),
        }

    def record(self) -> dict[str, object]:
        """What a checkpoint says of its run."""
        return self.plan() | {"inputs": self.inputs, "arguments": redacted(kept_arguments(vars(self.trainer.args)))}

    def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
        if self.trainer.is_branch or not self.saved_plan:
            return
        checkpoint, then, now = self.resumed_from, redacted(self.saved_plan), json.loads(json.dumps(self.plan()))
        changed = [key for key in now if key in then and differs(then[key], now[key])]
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
