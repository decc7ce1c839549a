"""Labelled spans that may nest: entities, intents with their slots, and constituency trees."""
