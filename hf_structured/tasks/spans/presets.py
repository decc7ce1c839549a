"""What the objectives' names mean on a span chart."""

from ...objectives.presets import EXACT_PRESETS, Presets

PRESETS: Presets = {
    **EXACT_PRESETS,
    "raml": {"corruption_rate": 0.002},  # of the spans, which are some ten times as many as the words
}
