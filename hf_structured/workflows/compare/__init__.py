"""`hf_structured.compare`."""
