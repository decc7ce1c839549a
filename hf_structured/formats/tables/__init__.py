"""From lines to cells, and from cells to tables."""
