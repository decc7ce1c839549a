"""The queue of the Numba k-best searches. Each further output follows a better one, and leaves it at one step."""

from .compiled import Array, subroutine

PARENT, STEP, OPTION = range(3)  # the columns of `branches` [k, 3]: which output is left, where, and for what


@subroutine
def offer(regrets: Array, branches: Array, regret: float, parent: int, step: int, option: int) -> None:
    """Insert a branch in place of the last. The queue is sorted by how far each falls below the best output."""
    place = len(regrets) - 1
    while regrets[place - 1] > regret:
        regrets[place] = regrets[place - 1]
        for column in range(3):
            branches[place, column] = branches[place - 1, column]
        place -= 1
    regrets[place] = regret
    branches[place, PARENT], branches[place, STEP], branches[place, OPTION] = parent, step, option
