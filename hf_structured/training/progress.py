"""What a run shows: one progress bar on standard error, and a table row for each evaluation on standard output."""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm
from transformers import PrinterCallback, TrainerCallback
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK

from ..hub.cards import name_of

SILENT_SECONDS = 60
"""Where there is no terminal for a bar, a line tells of progress after this long."""


def phase_names(record: dict[str, Any]) -> tuple[str, str]:
    added = [name for name in ("adversarial_step", "word_masking") if record.get(name)]
    return name_of(record["mle_objective"]), " + ".join([name_of(record["objective"]), *added])


class Progress(TrainerCallback):
    def __init__(self, trainer: Any, heading: str) -> None:
        self.trainer, self.heading = trainer, heading
        self.bar: Any = None
        self.losses: list[float] = []  # logged since the last row
        self.row_step: int | None = None
        self.widths: list[int] = []

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Inside, it stands in for the stock trainer's bars and dictionaries."""
        trainer = self.trainer
        for stock in (PrinterCallback, DEFAULT_PROGRESS_CALLBACK):
            trainer.remove_callback(stock)
        if trainer.is_world_process_zero():
            trainer.add_callback(self)
        try:
            with logging_redirect_tqdm() if sys.stderr.isatty() else nullcontext():  # warnings go above the bar
                yield
        finally:
            if self.bar is not None:
                self.bar.close()

    def _write(self, line: str) -> None:
        tqdm.write(line, sys.stdout)
        sys.stdout.flush()

    def _row(self, state: Any, scores: dict[str, float]) -> None:
        if state.global_step == self.row_step:
            return
        cells = {"step": f"{state.global_step:,}", "epoch": f"{state.epoch or 0:.1f}"}
        cells["train loss"] = f"{statistics.fmean(self.losses):.4f}" if self.losses else "-"
        cells |= {name: f"{value:.4f}" for name, value in scores.items()}
        if not self.widths:
            self.widths = [max(len(name), 7) for name in cells]
            self._write("  ".join(map(str.rjust, cells, self.widths)))
        self._write("  ".join(map(str.rjust, cells.values(), self.widths)))
        self.row_step, self.losses = state.global_step, []

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self._write(f"{self.heading}\n")
        self.names = phase_names(self.trainer.head.options["training"])
        self.began, self.first_step = time.monotonic(), state.global_step
        self.told, self.batches = self.began, 0
        hidden = args.disable_tqdm or None  # None: unless there is a terminal
        counts = {"total": state.max_steps, "initial": state.global_step, "unit": "step"}
        self.bar = tqdm(**counts, leave=False, dynamic_ncols=True, disable=hidden)

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.global_step == self.trainer.switch.step != 0:
            if self.losses:  # there was no evaluation
                self._row(state, {})
            self._write(f"-- switch from {self.names[0]} to {self.names[1]} --")

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.bar.update()
        step, now = state.global_step, time.monotonic()
        if self.bar.disable and now - self.told >= SILENT_SECONDS:
            left = (now - self.began) / (step - self.first_step) * (state.max_steps - step)
            print(f"Step {step:,} of {state.max_steps:,}, {tqdm.format_interval(left)} left", file=sys.stderr)
            self.told = now

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "loss" in logs:
            self.losses.append(logs["loss"])
            self.bar.set_postfix_str(f"loss {logs['loss']:.3g}", refresh=False)

    def on_prediction_step(self, *_: Any, eval_dataloader: Any, **__: Any) -> None:
        self.batches += 1
        self.bar.set_postfix_str(f"scoring {self.batches}/{len(eval_dataloader)}", refresh=False)
        self.bar.update(0)

    def on_evaluate(self, args: Any, state: Any, *_: Any, metrics: dict[str, float], **__: Any) -> None:
        self.batches = 0
        self.bar.set_postfix_str("", refresh=False)
        if "eval_loss" in metrics or "eval_reward" in metrics:  # without references there is no loss
            head = self.trainer.head
            picking = self.trainer.best_model_metric()[0].removeprefix("eval_")
            names = dict.fromkeys([picking, *self.trainer.task.compared_metrics(head.traits.scheme)])
            scores = {name: metrics[f"eval_{name}"] for name in names if name != "loss" and f"eval_{name}" in metrics}
            self._row(state, ({"valid. loss": metrics["eval_loss"]} if "eval_loss" in metrics else {}) | scores)

    def on_train_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if self.trainer.eval_dataset is None and self.losses:
            self._row(state, {})
