"""The folder of HTML templates."""

from functools import cache
from typing import Any


@cache
def template(name: str) -> Any:
    import jinja2

    loader = jinja2.PackageLoader(__package__, "html")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    environment.filters["count"] = "{:,}".format
    return environment.get_template(name)
