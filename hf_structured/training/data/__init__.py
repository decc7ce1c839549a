"""From the trainer's data sets to its batches."""
