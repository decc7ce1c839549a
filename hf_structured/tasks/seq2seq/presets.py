"""What the objectives' names mean on an autoregressive decoder."""

from ...objectives.presets import Presets

_LIST = {"search": {"name": "beam", "k": 4, "normalize_length": True}, "mle_weight": 0.3}
PRESETS: Presets = {
    "global_likelihood": _LIST,
    "perceptron": {**_LIST, "mle_weight": 0.7},
    "summed_perceptron": {**_LIST, "mle_weight": 0.7},
    "token_hinge": {"mle_weight": 0.3},
    "hinge": {**_LIST, "cost": "edit_distance"},
    "softmax_margin": {**_LIST, "cost": "edit_distance"},
    "minimum_risk": {**_LIST, "cost": "edit_distance"},
    "ranking": {**_LIST, "cost": "edit_distance"},
    "reinforce": {"cost": "edit_distance", "mle_weight": 0.3},
    "raml": {"corruption_rate": 0.02},
}
