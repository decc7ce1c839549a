"""Export a model to ONNX, and predict from the export without torch or Transformers."""
