"""Gold spans that a model cannot give are counted and named, and stay in the scores as missed."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from ...formats.corpus import Corpus
from ...messages import first_few
from ..analysis.findings import finding
from ..base import Report
from .grammar import LOSSES, Fit

logger = logging.getLogger(__name__)


def report_losses(fits: Iterable[tuple[Fit, str]]) -> None:
    """Warn of each kind of loss, given each row's fit and where the row stands."""
    places = defaultdict(list)
    for fit, place in fits:
        for cause, _ in fit.lost:
            places[cause].append(place)
    for cause, found in places.items():
        rows = list(dict.fromkeys(found))
        file, comma, _ = rows[0].rpartition(", ")
        shown = first_few([rows[0], *(row.removeprefix(file + comma) for row in rows[1:])])
        logger.warning(
            "%s: %d, which are not learned and count as missed (%s).", LOSSES[cause].capitalize(), len(found), shown
        )


def loss_findings(corpus: Corpus, fits: list[Fit], causes: Iterable[str]) -> Report:
    """For `inspect`: the rows with each kind of loss, and how many `spans` that is."""
    counts = {cause: [sum(why == cause for why, _ in fit.lost) for fit in fits] for cause in causes}
    return {
        cause: finding(corpus, f"rows with {LOSSES[cause]} ({sum(lost):,} in all)", lost, spans=sum(lost))
        for cause, lost in counts.items()
    }
