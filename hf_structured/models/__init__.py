"""What every head shares."""
