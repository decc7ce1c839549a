"""From a PyTorch model to the files of an export. Nothing here is needed to predict."""
