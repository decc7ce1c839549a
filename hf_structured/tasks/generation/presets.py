"""What the objectives' names mean on an autoregressive decoder, and on the one-pass decoder."""

from ...objectives.presets import EXACT_PRESETS, Presets

_LIST = {"search": {"name": "beam", "k": 4, "normalize_length": True}, "mle_weight": 0.3}
# A step of risk is dear, and a few suffice. An adversarial step gains nothing on a generator.
_AUTO = {"objective": "minimum_risk", "objective_kwargs": {"cost": "bleu"}, "mle_steps": 0.9, "adversarial_step": 0.0}
PRESETS: Presets = {
    "auto": _AUTO,
    "global_likelihood": _LIST,
    "perceptron": {**_LIST, "mle_weight": 0.7},
    "summed_perceptron": {**_LIST, "mle_weight": 0.7},
    "token_hinge": {"mle_weight": 0.3},
    "hinge": {**_LIST, "cost": "edit_distance"},
    "softmax_margin": {**_LIST, "cost": "edit_distance"},
    "minimum_risk": {**_LIST, "cost": "edit_distance"},
    "ranking": {**_LIST, "cost": "edit_distance", "mle_weight": 0.9},  # its sum over pairs drowns a share of 0.3
    "reinforce": {"cost": "edit_distance", "mle_weight": 0.3},
    "raml": {"corruption_rate": 0.02},
}
ONE_PASS_PRESETS: Presets = {**EXACT_PRESETS, "auto": _AUTO}
