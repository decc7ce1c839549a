"""A run without the output of Transformers that would hide its own."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import transformers


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without its bars for reading and writing weights, and its load report, whose news the summary gives."""
    loggers = [logging.getLogger(f"transformers.{name}") for name in ("modeling_utils", "trainer_utils")]
    held = []

    def passes(record: logging.LogRecord) -> bool:
        if "LOAD REPORT" in record.getMessage():
            held.append(record)
        # On resuming, it takes a share of the run and the steps that it came to for two settings.
        changed = re.findall(r"(\S+) \(from args\)", record.getMessage())
        return record not in held and not (changed and all(value.startswith("0.") for value in changed))

    hook = transformers.logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    for logger in loggers:
        logger.addFilter(passes)
    try:
        yield
    except RuntimeError as error:
        for record in held if "report" in str(error) else ():  # weights that do not fit: it points there
            loggers[0].callHandlers(record)
        raise
    finally:
        for logger in loggers:
            logger.removeFilter(passes)
        transformers.logging.set_tqdm_hook(hook)
