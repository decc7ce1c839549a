"""`hf_structured.compare`."""

from pathlib import Path
from typing import Any

from ..recipes.settings import with_recipe
from ..summary import quiet_transformers
from .experiment import Comparison
from .report import write_report


def compare(recipe: str | Path | None = None, /, **settings: object) -> dict[str, Any]:
    """Train objectives beside continued MLE, from one warm-up and at equal steps.

    It takes the settings of `train`, and its own under `compare`. The figures that it returns, with their `table`,
    are also written to `output_dir`.
    """
    comparison = Comparison(with_recipe(recipe, settings))
    with quiet_transformers():
        figures = comparison.run()
    return {**figures, "table": write_report(comparison.folder, figures)}
