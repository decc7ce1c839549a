"""The core that taggers and span models share: both label the words of a text."""
