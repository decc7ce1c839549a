"""Signs that the structured phase has wrecked the model."""

import math
from collections import Counter
from typing import Any

from .evaluation import Result, mean_loss

MIN_ROWS = 8
NEARLY_ALL = 0.9


def _content(model: Any, tokenizer: Any, ids: list[int]) -> tuple[int, ...]:
    """What an output says. It is empty for a text of special tokens, and for a sentence with no entity."""
    if model.traits.text:
        special = tokenizer.all_special_ids if tokenizer is not None else [model.config.eos_token_id]
        return tuple(token for token in ids if token not in special)
    labels, spans = model.traits.labels, model.traits.scheme != "plain"
    return tuple(sorted({tag for tag in ids if not (spans and labels[tag] == "O")}))


def _output_signs(model: Any, tokenizer: Any, results: list[Result]) -> dict[str, str]:
    predicted = [_content(model, tokenizer, row.predicted) for row in results]
    gold = [_content(model, tokenizer, row.gold) for row in results]
    due = [output for output, wanted in zip(predicted, gold, strict=True) if wanted]
    if len(due) >= MIN_ROWS and due.count(()) >= NEARLY_ALL * len(due):
        return {"empty": f"{due.count(())} of the {len(due)} outputs that should hold something are empty"}
    output, times = Counter(predicted).most_common(1)[0]
    if not output or (not model.traits.text and len(output) > 1):  # the same few tags in each sentence are normal
        return {}
    if len(gold) >= MIN_ROWS and times >= NEARLY_ALL * len(gold) and gold.count(output) <= 0.75 * times:
        return {"constant": f"the output is constant, the same for {times} of {len(gold)} rows"}
    return {}


def collapse_signs(
    model: Any, tokenizer: Any, results: list[Result], loss_at_switch: float | None, decoded: bool = True
) -> dict[str, str]:
    """A description of each sign that `results` show, by kind."""
    signs = _output_signs(model, tokenizer, results) if decoded else {}
    loss, flat = mean_loss(results), math.log(model.traits.size)
    if loss_at_switch is not None and loss_at_switch < flat / 2 and loss > (loss_at_switch + flat) / 2:
        signs["scores"] = (
            f"the scores have {'flattened' if loss < 1.25 * flat else 'diverged'}: the likelihood loss rose from "
            f"{loss_at_switch:.2f} at the switch to {loss:.2f} a token, and equal scores give about {flat:.2f}"
        )
    return signs
