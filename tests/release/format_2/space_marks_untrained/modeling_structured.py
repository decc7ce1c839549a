"""With trust_remote_code=True, Transformers loads this checkpoint through the installed hf_structured."""

from hf_structured import AutoStructuredModelForTokenClassification

__all__ = ["AutoStructuredModelForTokenClassification"]
