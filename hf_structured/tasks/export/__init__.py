"""A task's part in writing an ONNX export, and in running one."""
