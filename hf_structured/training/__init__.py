"""The trainer and its arguments. It is blind to the task."""
