"""The folder of HTML templates."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Template


@cache
def template(name: str) -> Template:
    import jinja2

    loader = jinja2.PackageLoader(__package__, "html")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    environment.filters["count"] = "{:,}".format
    return environment.get_template(name)
