"""Made-up histories for the search."""

from bisector.search import Probe

VERDICTS = {"p": "pass", "f": "fail", "o": "other_failure", "u": "unusable"}


def drawn(picture):
    """A steady history, one letter of VERDICTS per position."""
    return lambda position: Probe(position, VERDICTS[picture[position]])


def scripted(world, first_verdicts):
    """`world`, except that the first runs of some positions give these letters."""
    queues = {position: list(letters) for position, letters in first_verdicts.items()}
    return lambda position: (
        Probe(position, VERDICTS[queues[position].pop(0)]) if queues.get(position) else world(position)
    )


def by_chance(rates, chance):
    """Each position fails at its rate; one whose rate is None is unusable."""

    def world(position):
        if rates[position] is None:
            return Probe(position, "unusable")
        return Probe(position, "fail" if chance.random() < rates[position] else "pass")

    return world


def outline(conclusion):
    return conclusion.status, conclusion.reason, conclusion.before, conclusion.after
