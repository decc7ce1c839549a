from .auto import are_names as are_names
