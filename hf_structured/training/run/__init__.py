"""A run's folder: its files (`run_folder`), the rules for resuming and replacing (`output_dir`), and its card."""
