"""What the objectives' names mean on a tagger."""

from ...objectives.presets import EXACT_PRESETS, TOKEN_LOSS, Presets

_HALF_HAMMING = {"name": "hamming", "scale": 0.5}  # wider margins lose F1
PRESETS: Presets = {
    **EXACT_PRESETS,
    # Without it the transitions take over part of what the logits would learn, and a stock class reads only those.
    TOKEN_LOSS: {"weight": 0.8},
    # The adversarial step raises precision and lowers recall, which the cost of a missed word wins back.
    "auto": {
        "objective": "softmax_margin",
        "objective_kwargs": {"cost": {"name": "hamming", "scale": 0.75, "recall_weight": 4}},
    },
    "hinge": {"cost": _HALF_HAMMING, "mle_weight": 0.5},
    "softmax_margin": {"cost": _HALF_HAMMING},
    "token_hinge": {"mle_weight": 0.5},
}
