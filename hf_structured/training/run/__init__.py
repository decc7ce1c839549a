"""A run's folder.

- `run_folder`: which files it holds, and what they say of the run.
- `output_dir`: where a run starts or resumes from, and what it may replace.
- `same_run`, with `fingerprints`: what must not have changed when it resumes.
- `checkpoints`: writing and loading one.
- `publishing`: its card, and pushes to the Hub.
"""
