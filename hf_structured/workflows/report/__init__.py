"""The page of `evaluate --report`, and `hf_structured.render`. Jinja escapes whatever comes from the data."""
