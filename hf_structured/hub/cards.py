"""The text of a model card."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
import yaml

from .. import __version__
from ..tasks import task_of

CARD_FILE = "README.md"
PLOT_FILE = "training.png"

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_MARKUP = re.compile(r"[\\`*\[\]<>|&#$~]|(?<![^\W_])_|_(?![^\W_])")
_MAX_CELL = 300


@dataclass
class CardDetails:
    """What only the user knows. The names up to `dataset_args` are those of the stock `create_model_card`."""

    language: list[str] | None = None
    license: str | None = None
    tags: list[str] | None = None
    model_name: str | None = None
    finetuned_from: str | None = None
    tasks: list[str] | None = None
    dataset_tags: list[str] | None = None
    dataset: list[str] | str | None = None
    dataset_args: list[str] | str | None = None
    data_credit: str | None = None
    example: str | None = None


class Scores(NamedTuple):
    rows: int | None
    values: dict[str, float]


@dataclass
class Run:
    """What the trainer knows of the saved model."""

    head: Any
    location: str  # what the example loads
    on_hub: bool
    step: int  # 0: this trainer has not trained it
    scores: dict[str, Scores]  # by split
    settings: dict[str, Any] = field(default_factory=dict)
    adapter: Any = None


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and not os.path.exists(name)


def public_name(name: str) -> str:
    """Of a path or a URL, only the last part."""
    return Path(os.path.abspath(name.partition("?")[0])).name


def plain(value: Any) -> str:
    """Markdown that shows `value` as it is, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))


def switch_step(record: dict[str, Any]) -> int | None:
    """After how many steps the objective takes over; None if it never does."""
    return record["mle_steps"] if record and record["mle_steps"] < record["max_steps"] else None


def name_of(described: Any) -> str:
    return str(described["name"] if isinstance(described, dict) else described)


def _listed(value: list[str] | str | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def _describe(value: Any) -> str:
    """A recorded setting as `name(key=value, …)`."""
    if isinstance(value, dict) and "name" in value:
        settings = [f"{key}={_describe(item)}" for key, item in value.items() if key != "name" and item is not None]
        return f"{value['name']}({', '.join(settings)})" if settings else str(value["name"])
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_CELL else "(see the config)"


def _table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [[plain(cell) for cell in header], ["---"] * len(header), *([plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _python(*lines: str) -> str:
    code = "\n".join(lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}python\n{code}\n{fence}"


def _data_name(details: CardDetails) -> str | None:
    return ", ".join(_listed(details.dataset) or _listed(details.dataset_tags)) or None


def _base_model(run: Run, details: CardDetails) -> str:
    return details.finetuned_from or (str(run.head.name_or_path or "") if run.step or run.adapter else "")


def _metadata(run: Run, details: CardDetails) -> dict[str, Any]:
    head, base, record = run.head, _base_model(run, details), run.head.options.get("training")
    retired = task_of(head).hub_name
    task = next(iter(_listed(details.tasks)), retired or head.task)
    tags = ["hf-structured", "structured-prediction", *head.own_modules, *(head.model_tags or [])]
    tags += [name_of(record["objective"])] if record else []
    data = _data_name(details) or "unnamed data"
    dataset = {"name": data, "type": next(iter(_listed(details.dataset_tags)), "unspecified")}
    if details.dataset_args:
        dataset["config"] = _listed(details.dataset_args)[0]
    results = [
        {
            "task": {"type": task},
            "dataset": {**dataset, "split": split},
            "metrics": [{"type": name, "name": name, "value": value} for name, value in scores.values.items()],
        }
        for split, scores in run.scores.items()
    ]
    metadata: dict[str, Any] = {
        "library_name": "peft" if run.adapter else "transformers",
        "pipeline_tag": None if task == retired else task,
        "base_model": base if is_hub_id(base) else None,
        "language": _listed(details.language),
        "license": details.license,
        "datasets": _listed(details.dataset_tags),
        "tags": list(dict.fromkeys([*tags, *_listed(details.tags)])),
        "model-index": results and [{"name": details.model_name, "results": results}],
    }
    return {key: value for key, value in metadata.items() if value}


def _summary(run: Run, details: CardDetails) -> list[str]:
    base, data = _base_model(run, details), _data_name(details)
    text = f"A {task_of(run.head).noun}{' with a CRF' if run.head.own_modules else ''}, made with hf_structured."
    if base:
        text += f" Base model: {plain(base if is_hub_id(base) else f'{public_name(base)} (a local folder)')}."
    if run.adapter:
        text += " This is a PEFT adapter: loading it needs peft and the base model."
    return [
        text,
        *([f"Data: {plain(data)}"] if data else []),
        *([f"Credit for the data: {plain(details.data_credit)}"] if details.data_credit else []),
    ]


def _usage(run: Run, details: CardDetails) -> list[str]:
    task, stock = task_of(run.head), run.head.stock_auto
    where = "" if run.on_hub else "  # the folder of this card"
    blocks = [
        "## Use",
        _python(
            "import hf_structured as hs",
            "",
            f"pipe = hs.pipeline({task.name!r}, model={run.location!r}){where}",
            f"print(pipe({details.example or task.example!r}))",
        ),
    ]
    if run.adapter:
        loader = run.head.our_auto.replace("hf_structured.", "hs.")
        blocks.append(f"`{loader}.from_pretrained` opens it, and `merge_and_unload()` gives a full model.")
    elif run.head.own_modules:
        blocks += [
            f"`transformers.pipeline` and a plain `{stock}` leave out the CRF, so they predict something else. With "
            "hf_structured installed, `trust_remote_code=True` gives the whole model, whose `decode` uses the CRF:",
            _python(
                f"from transformers import {stock}",
                "",
                f"model = {stock}.from_pretrained({run.location!r}, trust_remote_code=True)",
            ),
        ]
    elif note := task.card_note(run.head):
        blocks.append(note)
    return blocks


def _results(run: Run) -> list[str]:
    if not run.scores:
        return ["## Results", "These weights were not evaluated."]
    names = list(dict.fromkeys(name for scores in run.scores.values() for name in scores.values))
    rows = [
        [split, scores.rows or "", *(f"{scores.values[name]:.4f}" if name in scores.values else "" for name in names)]
        for split, scores in run.scores.items()
    ]
    return ["## Results", "Measured on the saved weights.", _table(["split", "rows", *names], rows)]


def _objective_rows(record: dict[str, Any]) -> list[list[Any]]:
    if switch_step(record) is None:
        return [["objective", _describe(record["mle_objective"])], ["switch step", "none"]]
    objective = dict(record["objective"])
    return [
        ["cost", _describe(objective.pop("cost")) if objective.get("cost") else "none"],
        ["objective", _describe(objective)],
        ["switch step", f"{record['mle_steps']} of {record['max_steps']}"],
        ["objective before the switch", _describe(record["mle_objective"])],
        ["its weight after the switch", record["mle_weight"]],
    ]


def _training(run: Run) -> list[str]:
    head, record = run.head, run.head.options.get("training")
    rows = sorted(_objective_rows(record), key=lambda row: row[0] != "objective") if record else []
    rows += [[key, _describe(head.options[key])] for key in head.defaults if head.options[key] not in (None, "")]
    if head.has_labels:
        labels = ", ".join(head.labels)
        rows.append(["labels", labels if len(labels) <= _MAX_CELL else f"{len(head.labels)}, named in the config"])
    if rank := getattr(run.adapter, "r", None):
        rows.append(["adapter rank", rank])
    blocks = ["## Training"]
    if run.step and record:
        switch = switch_step(record)
        early = ", before the switch: only the warm-up trained them" if switch and run.step <= switch else ""
        blocks += [f"The saved weights are those of step {run.step}{early}.", f"![Training curves]({PLOT_FILE})"]
    versions = {"hf_structured": __version__, "Transformers": transformers.__version__, "PyTorch": torch.__version__}
    return [
        *blocks,
        _table(["setting", "value"], [*rows, *map(list, run.settings.items())]),
        f"Written by {', '.join(f'{name} {version}' for name, version in versions.items())}.",
    ]


def card_text(run: Run, details: CardDetails) -> str:
    header = yaml.safe_dump(_metadata(run, details), allow_unicode=True, sort_keys=False)
    blocks = [f"# {plain(details.model_name)}", *_summary(run, details), *_usage(run, details)]
    return f"---\n{header}---\n\n" + "\n\n".join([*blocks, *_results(run), *_training(run)]) + "\n"
