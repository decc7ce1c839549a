"""What the readers of words share: from tables to sentences with their tags or spans."""
