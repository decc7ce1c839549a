"""Work that some ranks do and all must agree on."""

import logging
from collections.abc import Callable
from typing import TypeVar

from accelerate.utils import gather_object
from transformers import TrainingArguments

logger = logging.getLogger(__name__)

T = TypeVar("T")


def tell(args: TrainingArguments, message: str) -> None:
    """Warn once, not once for each rank."""
    if args.should_log:
        logger.warning(message)


def on_writers(args: TrainingArguments, work: Callable[[], T]) -> list[T]:
    """Run `work` on the ranks that write files. Every rank waits, and gets their results or their error."""
    outcomes: list[T | Exception] = []
    if args.should_save:
        try:
            outcomes = [work()]
        except (OSError, ValueError) as error:
            outcomes = [error]
    gathered = gather_object(outcomes)
    for outcome in gathered:
        if isinstance(outcome, Exception):
            raise outcome
    return gathered
