"""The training plot of a model card."""

from pathlib import Path

from matplotlib.figure import Figure  # not pyplot, which would pick a backend for the user's whole process
from matplotlib.ticker import MaxNLocator


def training_figure(
    history: list[dict[str, float]],
    phase_names: tuple[str, str],
    switch: int | None,
    metric: str,
    saved: tuple[int, float | None],
) -> Figure:
    """Each phase's loss, above the validation `metric` if there is one. `saved` is the kept model's step and score."""
    # Evaluations after the end of training carry the last step, whichever weights they scored.
    ends = [index for index, entry in enumerate(history) if "train_runtime" in entry]
    log = history[: ends[-1]] if ends else history
    scores = [(entry["step"], entry[f"eval_{metric}"]) for entry in log if f"eval_{metric}" in entry]
    rows = 2 if scores or saved[1] is not None else 1
    figure = Figure(figsize=(7, 1 + 2 * rows), layout="constrained")
    panels = figure.subplots(rows, sharex=True, squeeze=False)[:, 0]

    for phase, name in enumerate(phase_names):  # two lines, as the two losses are not on one scale
        points = [(entry["step"], entry["loss"]) for entry in log if "loss" in entry and entry.get("phase", 0) == phase]
        if points:
            panels[0].plot(*zip(*points, strict=True), marker=".", color=f"C{phase}", label=name)
    if not panels[0].lines:
        panels[0].text(0.5, 0.5, "No loss was logged: lower logging_steps", ha="center", transform=panels[0].transAxes)
    panels[0].set_ylabel("training loss per gold token")
    if rows == 2:
        if scores:
            panels[1].plot(*zip(*scores, strict=True), marker=".", color="C2")
        if saved[1] is not None:
            panels[1].plot(*saved, "k*", markersize=10, label="this model")
        panels[1].set_ylabel(f"validation {metric}")

    for panel in panels:
        if switch is not None:
            panel.axvline(switch, color="grey", linestyle="--", label="switch" if panel is panels[0] else None)
        panel.grid(alpha=0.25)
        if panel.get_legend_handles_labels()[0]:
            for text in panel.legend().get_texts():
                text.set_parse_math(False)
    panels[-1].set(xlabel="step", xlim=(0, 1.03 * max([saved[0], *(entry["step"] for entry in history)])))
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=100, metadata={"Software": None})
