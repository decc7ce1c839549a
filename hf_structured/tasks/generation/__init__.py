"""What the tasks that write text share: seq2seq and text generation."""
