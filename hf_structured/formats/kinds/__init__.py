"""A module for each format, with its reader and its writer.

To add one, write a module whose `FORMATS` lists a `base.Format`, and name the module in `registry.MODULES`.
"""
