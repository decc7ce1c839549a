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

from ...hub.cards import name_of

SILENT_SECONDS = 60
"""Where there is no terminal for a bar, a line tells of progress after this long."""


def phase_names(record: dict[str, Any]) -> tuple[str, str]:
    added = [name for name in ("adversarial_step", "word_masking") if record.get(name)]
    return name_of(record["mle_objective"]), " + ".join([name_of(record["objective"]), *added])


def remove_stock_progress(trainer: Any) -> None:
    for stock in (PrinterCallback, DEFAULT_PROGRESS_CALLBACK):
        trainer.remove_callback(stock)


def steps_bar(args: Any, state: Any) -> Any:
    hidden = args.disable_tqdm or None  # None: unless there is a terminal
    counts = {"total": state.max_steps, "initial": state.global_step, "unit": "step"}
    return tqdm(**counts, leave=False, dynamic_ncols=True, disable=hidden)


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
        remove_stock_progress(trainer)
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

    def _row(self, step: int, epoch: float | None, scores: dict[str, float]) -> None:
        if step == self.row_step:
            return
        cells = {"step": f"{step:,}", "epoch": f"{epoch or 0:.1f}"}
        cells["train loss"] = f"{statistics.fmean(self.losses):.4f}" if self.losses else "-"
        cells |= {name: f"{value:.4f}" for name, value in scores.items()}
        if not self.widths:
            self.widths = [max(len(name), 7) for name in cells]
            self._write("  ".join(map(str.rjust, cells, self.widths)))
        self._write("  ".join(map(str.rjust, cells.values(), self.widths)))
        self.row_step, self.losses = step, []

    def _show(self, entry: dict[str, Any]) -> None:
        """An entry of the run's log."""
        if "loss" in entry:
            self.losses.append(entry["loss"])
        elif "eval_loss" in entry or "eval_reward" in entry:  # without references there is no loss
            trainer = self.trainer
            picking = trainer.best_model_metric()[0].removeprefix("eval_")
            names = dict.fromkeys(["loss", picking, *trainer.task.compared_metrics(trainer.head.traits.scheme)])
            headed = {"valid. loss" if name == "loss" else name: f"eval_{name}" for name in names}
            self._row(
                entry["step"], entry.get("epoch"), {name: entry[key] for name, key in headed.items() if key in entry}
            )

    def _mark_switch(self, step: int, epoch: float | None) -> None:
        if self.losses:  # there was no evaluation
            self._row(step, epoch, {})
        self._write(f"-- switch from {self.names[0]} to {self.names[1]} --")

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self._write(f"{self.heading}\n")
        self.names = phase_names(self.trainer.head.options["training"])
        switch, history = self.trainer.switch.step, state.log_history  # a resumed run shows its whole table
        for index, entry in enumerate(history):
            if switch and index and history[index - 1]["step"] <= switch < entry["step"]:
                self._mark_switch(switch, history[index - 1].get("epoch"))
            self._show(entry)
        self.began, self.first_step = time.monotonic(), state.global_step
        self.told, self.batches = self.began, 0
        self.bar = steps_bar(args, state)

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.global_step == self.trainer.switch.step != 0:
            self._mark_switch(state.global_step, state.epoch)

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.bar.update()
        step, now = state.global_step, time.monotonic()
        if self.bar.disable and now - self.told >= SILENT_SECONDS:
            left = (now - self.began) / (step - self.first_step) * (state.max_steps - step)
            print(f"Step {step:,} of {state.max_steps:,}, {tqdm.format_interval(left)} left", file=sys.stderr)
            self.told = now

    def on_log(self, args: Any, state: Any, *_: Any, logs: dict[str, float], **__: Any) -> None:
        self._show(state.log_history[-1])
        if "loss" in logs:
            self.bar.set_postfix_str(f"loss {logs['loss']:.3g}", refresh=False)

    def on_prediction_step(self, *_: Any, eval_dataloader: Any, **__: Any) -> None:
        self.batches += 1
        self.bar.set_postfix_str(f"scoring {self.batches}/{len(eval_dataloader)}", refresh=False)
        self.bar.update(0)

    def on_evaluate(self, *_: Any, **__: Any) -> None:
        self.batches = 0
        self.bar.set_postfix_str("", refresh=False)

    def on_train_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if self.trainer.eval_dataset is None and self.losses:
            self._row(state.global_step, state.epoch, {})
