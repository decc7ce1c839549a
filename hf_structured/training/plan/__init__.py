"""What each step of a run will do: its phases, defaults and learning rates."""
