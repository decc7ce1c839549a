"""A module for each format, with its reader and its writer.

To add one, write its module, and give it a line in `registry.FORMATS`.
"""
