"""Raw text, its words and their offsets."""
