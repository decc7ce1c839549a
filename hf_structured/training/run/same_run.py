"""What a resumed run must share with its checkpoint: the labels, the inputs and the settings that define it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from transformers.trainer_utils import has_length
from transformers.utils import CONFIG_NAME

from ...hub.privacy import redacted
from ...messages import first_few
from ...models.locating import HEAD_CONFIG_FILE
from ...models.relabel import are_names
from ..plan.resuming import differs
from ..ranks import tell

if TYPE_CHECKING:
    from ...models.head import Head, Options
    from ..trainer import StructuredTrainer
    from .fingerprints import Fingerprints

_DEFINING = (  # with another value for one of these, it is another run
    *("objective", "mle_objective", "mle_weight", "mle_steps"),
    *("adversarial_step", "word_masking", "token_loss_weight"),
)
_COMPARED = (  # a change is only reported
    *("seed", "learning_rate", "crf_learning_rate", "lr_scheduler_type", "warmup_steps", "reset_optimizer_at_switch"),
    *("structured_learning_rate", "structured_lr_scheduler_type", "structured_warmup_steps"),
)


def check_labels(checkpoint: Path, head: Head) -> None:
    """With other labels its weights would load all the same, and each label would get another's."""
    now = list(head.labels)
    for file in filter(Path.exists, (checkpoint / CONFIG_NAME, checkpoint / HEAD_CONFIG_FILE)):
        named = json.loads(file.read_bytes()).get("id2label") or {}
        then = [str(named[key]) for key in sorted(named, key=int)]
        if then != now and are_names(then):
            lost = [name for name in then if name not in now]
            new = [name for name in now if name not in then]
            changes = [f"{first_few(names)} {how}" for names, how in ((lost, "gone"), (new, "new")) if names]
            raise ValueError(
                f"The labels have changed since {checkpoint} ({'; '.join(changes) or 'in their order'}), so the run "
                "cannot resume. Start afresh with overwrite_output_dir, or in another output_dir."
            )


def check_inputs(checkpoint: Path, then: Fingerprints, now: Fingerprints) -> None:
    """Only those that are known on both sides: checkpoints of formats 1 and 2 have no fingerprints."""
    if changed := [name for name in now if now[name] and then.get(name) not in (None, now[name])]:
        raise ValueError(
            f"The run cannot resume: since {checkpoint}, there is a change in the {' and the '.join(changed)}. "
            "Undo it, or start afresh with overwrite_output_dir or in another output_dir. To train on from those "
            "weights, load the checkpoint as the model of a new run."
        )


def settings_of(trainer: StructuredTrainer) -> Options:
    """Those that a checkpoint records, and that a resumed run is compared by."""
    settings = redacted(trainer.phases.record(trainer.state.max_steps))
    settings |= {name: getattr(trainer.args, name) for name in _COMPARED}
    return settings | {
        "mle_steps": None if trainer.phases.mle_steps is None else settings["mle_steps"],
        "training rows": len(trainer.train_dataset) if has_length(trainer.train_dataset) else None,
        "rows in a step": trainer.get_total_train_batch_size(trainer.args),
    }


def check_settings(checkpoint: Path, plan: Options, trainer: StructuredTrainer, is_named: bool) -> None:
    """A run may branch off a checkpoint that the user has named, but not off one that it found by itself."""
    then = redacted(plan)
    now = json.loads(json.dumps(settings_of(trainer)))
    changed = [key for key in now if key in then and differs(then[key], now[key])]
    changes = "; ".join(f"{key} was {json.dumps(then[key])} and is {json.dumps(now[key])}" for key in changed)
    if not is_named and any(key in _DEFINING for key in changed):
        raise ValueError(
            f"{checkpoint} belongs to a run with other settings: {changes}. To go on from it all the same, give "
            "its path as resume_from_checkpoint. To start afresh, choose another output_dir."
        )
    if changed:
        tell(trainer.args, f"Resuming from {checkpoint} with other settings: {changes}.")
