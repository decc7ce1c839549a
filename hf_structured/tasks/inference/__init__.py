"""What the pipelines and the commands that run a saved model share. It needs no torch."""
