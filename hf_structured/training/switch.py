"""What happens at the switch, and the safeguards after it."""

import math
from collections import deque
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from transformers import Trainer

from .batches import REAL_ROWS
from .collapse import collapse_signs
from .dropout import dropout_sites, without_dropout
from .evaluation import Result, mean_loss
from .ranks import tell
from .schedule import TwoSchedules, has_two_schedules, move_to

PROBED_ROWS = 32
"""Without validation data, about this many of the latest training rows are checked for collapse."""


class Switch(Trainer):
    """The part of `StructuredTrainer` that acts at the switch. The step alone decides, so a resumed run agrees."""

    control: Any
    lr_scheduler: Any
    _switch: int | None = None  # the steps before it, once a run with a switch has begun

    def _check_switch_settings(self) -> None:
        args = self.args
        if has_two_schedules(args) and self.lr_scheduler is not None:
            raise ValueError(
                "A scheduler given in `optimizers` replaces the structured phase's. Give only one of them."
            )
        wanted = has_two_schedules(args) or args.reset_optimizer_at_switch or args.structured_dropout is not None
        if wanted and self.phases.mle_steps is None:
            tell(
                self.args, "This run has no switch, so the structured phase's settings are unused. mle_steps adds one."
            )

    @property
    def _keeps_switch(self) -> bool:
        return self.phases.mle_steps is not None and self.eval_dataset is not None

    def _kept_step(self) -> int | None:
        return self._switch if self._keeps_switch else None

    def _init_training_state(self, max_steps: int, *args: Any, **kwargs: Any) -> Any:
        self._switch = None if self.phases.mle_steps is None else self.phases.switch_step(max_steps)
        self._dropout_sites = [] if self.phases.dropout else dropout_sites(self.head)
        self._latest: deque[dict[str, Any]] = deque(maxlen=math.ceil(PROBED_ROWS / self._train_batch_size))
        self._probed_loss: float | None = None
        self._handled_step: int | None = None
        self._warned: set[str] = set()
        progress = super()._init_training_state(max_steps, *args, **kwargs)
        self._first_step = self.state.global_step
        return progress

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        switches = self.phases.mle_steps is not None
        if self.lr_scheduler is None and switches and has_two_schedules(self.args):
            switch = self.phases.switch_step(num_training_steps)
            self.lr_scheduler = TwoSchedules(optimizer or self.optimizer, self.args, switch, num_training_steps)
            self._created_lr_scheduler = True
        return super().create_scheduler(num_training_steps, optimizer)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if self._created_lr_scheduler and isinstance(self.lr_scheduler, LambdaLR):
            move_to(self.lr_scheduler, self.lr_scheduler.last_epoch)  # the saved rate may be another schedule's

    def training_step(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Tensor:
        step = self.state.global_step
        if not self.is_in_train or self._switch is None:
            return super().training_step(model, inputs, *args, **kwargs)
        self._latest.append(inputs)
        if step == self._switch and self._micro_step == 0:
            if self.args.reset_optimizer_at_switch:
                self.optimizer.state.clear()
            if isinstance(self.lr_scheduler, TwoSchedules):
                move_to(self.lr_scheduler, step)  # it lags by the updates that fp16 skipped
        with without_dropout(self._dropout_sites if step >= self._switch else []):
            return super().training_step(model, inputs, *args, **kwargs)

    # The evaluation and the checkpoint.

    def _run_epoch(self, **loop: Any) -> None:
        if self.state.global_step >= self.state.max_steps:  # resumed from the last step
            self.control.should_training_stop = True
            return
        if self._switch == self.state.global_step == 0 and loop["resume_from_checkpoint"] is None:
            names = ("model", "trial", "epoch", "ignore_keys_for_eval", "start_time")
            self._maybe_log_save_evaluate(self._tr_loss, None, *(loop[name] for name in names))
        super()._run_epoch(**loop)

    def _maybe_log_save_evaluate(
        self, tr_loss: Tensor, grad_norm: Any, model: Any, trial: Any, *args: Any, **kwargs: Any
    ) -> None:
        step, control, validates = self.state.global_step, self.control, self.eval_dataset is not None
        at_switch = step == self._switch and step != self._handled_step
        if step == self._handled_step:  # the end of an epoch asks again
            control.should_evaluate = control.should_save = False
        elif at_switch:
            self._handled_step = step if validates else None
            control.should_log |= self.args.logging_strategy != "no"  # so that no logged loss mixes the phases
            control.should_evaluate |= validates
            control.should_save &= not validates
        elif step >= self.state.max_steps and self.args.load_best_model_at_end and validates:
            self._handled_step = step
            control.should_evaluate = True
            control.should_save |= self.args.save_strategy == "epoch"
        super()._maybe_log_save_evaluate(tr_loss, grad_norm, model, trial, *args, **kwargs)
        if at_switch and validates:
            if self._saved_step != step:
                self._save_checkpoint(model, trial)
                self.control = self.callback_handler.on_save(self.args, self.state, self.control)
        elif at_switch and self._latest:
            self._probed_loss = mean_loss(self._probe(decode=False))

    def _determine_best_metric(self, *args: Any, **kwargs: Any) -> bool:
        is_best = super()._determine_best_metric(*args, **kwargs)
        if is_best and self.args.load_best_model_at_end:  # a best model between two checkpoints would be lost
            self.state.best_global_step, self.control.should_save = self.state.global_step, True
        return is_best

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        state = self.state
        if self._switch is not None and state.global_step <= self._switch < state.max_steps:
            self._tell_of_early_stop()
        elif self._switch is not None and self._latest and self._evaluated_loss(state.global_step) is None:
            self._warn_of_collapse(self._probe(decode=True), "the latest training rows")
        self._latest.clear()
        output = super()._finalize_training(*args, **kwargs)
        if state.global_step == self._first_step:
            del output.metrics["train_loss"]  # resumed from the last step: there is no loss to report
        if self.args.load_best_model_at_end and state.best_model_checkpoint is not None:
            output.metrics.update(self._report_best())
        return output

    def _tell_of_early_stop(self) -> None:
        tell(self.args, f"Training stopped at step {self.state.global_step}, before the structured phase began.")

    def _report_best(self) -> dict[str, int]:
        state, metric = self.state, self.args.metric_for_best_model
        step = int(Path(state.best_model_checkpoint).name.rpartition("-")[2])
        phase = self.phases.phase(step - 1, state.max_steps)
        best = {"best_step": step, "best_phase": phase}
        self.head.options["training"] |= best
        if self._switch is not None:
            winner = "structured phase" if phase else "warm-up"
            tell(
                self.args,
                f"The {winner} won: the best model, now loaded, is from step {step}, with {metric} "
                f"{state.best_metric:.4g}. The switch came after step {self._switch}.",
            )
        return best

    # Collapse.

    def _evaluated_loss(self, step: int | None, prefix: str | None = None) -> float | None:
        """`eval_loss` as logged at `step`: that of the data set with this prefix, or else the first."""
        for entry in self.state.log_history:
            for key in entry if entry["step"] == step else ():
                if key == f"{prefix}_loss" or (prefix is None and key.startswith("eval_") and key.endswith("_loss")):
                    return entry[key]
        return None

    def _probe(self, decode: bool) -> list[Result]:
        self.model.eval()
        results: list[Result] = []
        with torch.random.fork_rng(devices=[]):
            for batch in self._latest:
                if "labels" in batch:
                    rows = self._evaluate_batch(self.model, batch, decode, max_new_tokens=batch["labels"].shape[-1])[1]
                    results += rows[: batch.get(REAL_ROWS)]
        return gather_object(results)

    def _warn_of_collapse(self, results: list[Result], data: str, prefix: str | None = None) -> None:
        if not results or not self.is_in_train or self._switch is None or self.state.global_step <= self._switch:
            return
        before = self._evaluated_loss(self._switch, prefix) if self._probed_loss is None else self._probed_loss
        decoded = prefix is None or not self.args.prediction_loss_only
        for kind, sign in collapse_signs(self.head, self.text_tokenizer, results, before, decoded).items():
            if kind not in self._warned:
                self._warned.add(kind)
                tell(
                    self.args,
                    f"The model may have collapsed. On {data} at step {self.state.global_step}, {sign}. "
                    "Lower structured_learning_rate, or raise mle_weight or mle_steps.",
                )
