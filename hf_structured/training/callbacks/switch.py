"""What happens at the switch. The step alone decides, so a resumed run agrees."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ...hub.privacy import redacted
from ..plan.schedule import TwoSchedules, move_to
from ..ranks import tell
from .dropout import Site, dropout_sites, without_dropout


class Switch(TrainerCallback):
    """Ends the warm-up with a log entry, and with an evaluation and a checkpoint if there is validation data."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.step: int | None = None  # the steps before it, once a run with a switch has begun
        self.dropout_sites: list[Site] = []

    @property
    def kept_step(self) -> int | None:
        """That of the checkpoint which `save_total_limit` spares."""
        return None if self.trainer.eval_dataset is None else self.step

    def dropout(self) -> AbstractContextManager[None]:
        """Off in the structured phase, if that is its setting."""
        is_past = self.trainer.is_in_train and self.step is not None and self.trainer.state.global_step >= self.step
        return without_dropout(self.dropout_sites if is_past else [])

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        phases, head = self.trainer.phases, self.trainer.head
        head.options["training"] = redacted(phases.record(state.max_steps))
        head.options.pop("calibration", None)  # it was fitted to the weights as they were
        self.step = None if phases.mle_steps is None else phases.switch_step(state.max_steps)
        self.dropout_sites = [] if phases.dropout else dropout_sites(head)
        self.evaluated_step: int | None = None

    def on_epoch_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if self.kept_step == state.global_step == 0 and self.trainer.output.resumed_from is None:
            self.trainer.evaluate_and_save()

    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any, lr_scheduler: Any, **_: Any) -> None:
        if state.global_step == self.step:
            if args.reset_optimizer_at_switch:
                optimizer.state.clear()
            if isinstance(lr_scheduler, TwoSchedules):
                move_to(lr_scheduler, state.global_step)  # it lags by the updates that fp16 skipped

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        if step == self.step:
            control.should_log |= args.logging_strategy != "no"  # so that no logged loss mixes the phases
        last_candidate = step >= state.max_steps and (args.load_best_model_at_end or state.is_hyper_param_search)
        if self.trainer.eval_dataset is not None and (step == self.step or last_candidate):
            self.evaluated_step, control.should_evaluate = step, True
            control.should_save |= step == self.step or args.save_strategy == "epoch"

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == self.evaluated_step:
            control.should_evaluate = control.should_save = False

    def on_train_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if self.step is not None and state.global_step <= self.step < state.max_steps and not self.trainer.is_branch:
            tell(args, f"Training stopped at step {state.global_step}, before the structured phase began.")

    def report_best(self) -> dict[str, int]:
        """Record and say which phase the loaded best model is from."""
        args, state = self.trainer.args, self.trainer.state
        step = int(Path(state.best_model_checkpoint).name.rpartition("-")[2])
        best = {"best_step": step, "best_phase": self.trainer.phases.phase(step - 1, state.max_steps)}
        self.trainer.head.options["training"] |= best
        if self.step is not None:
            tell(
                args,
                f"The {'structured phase' if best['best_phase'] else 'warm-up'} won: the best model, now loaded, is "
                f"from step {step}, with {args.metric_for_best_model} {state.best_metric:.4g}. The switch came after "
                f"step {self.step}.",
            )
        return best
