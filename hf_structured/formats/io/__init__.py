"""Files, archives and addresses, and saves that are safe to interrupt."""
