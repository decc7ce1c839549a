"""What a model or a file gets wrong: error counts, audits, calibration and the findings of `inspect`."""
