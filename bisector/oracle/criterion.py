"""What an observation means for the failure that is sought. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisector.failure import matches, same_failure
from bisector.model.failure import Expectation, Failure
from bisector.model.observation import Observation, Verdict
from bisector.oracle.truth import Compare
from bisector.repro import Metric


@dataclass(frozen=True)
class Criterion:
    """What counts as the failure."""

    expect: tuple[Expectation, ...] = ()
    learned: Failure | None = None  # with neither this nor `expect`, any failure is the one sought
    at_import: bool = True  # whether `expect` may also name a failure of `import torch`
    metric: Metric | None = None
    cut: float | None = None  # a metric's value that divides good from bad, once that is known
    learns_at_import: bool = False  # whether the bad end's failure may be that the build cannot be imported
    compare: Compare | None = None
    only_differences: bool = False  # the bad end runs to its end, so a crash is another failure

    @property
    def is_relative(self) -> bool:
        """Whether a build can only fail beside another."""
        return bool(self.metric or self.compare)

    def verdict(self, observation: Observation) -> Verdict:
        if self.is_expected(observation):
            return "fail"
        if observation.outcome == "unusable":
            return "fail" if self.learns_at_import and self.learned and self.sought_in(observation) else "unusable"
        if self.metric:
            return self._metric_verdict(self.metric, observation)
        if observation.outcome == "passed" and not (self.compare and self.compare.lack(observation.outputs)):
            return "fail" if self.sought_in(observation) else "pass"
        return "fail" if self.sought_in(observation) else "other_failure"

    def is_expected(self, observation: Observation) -> bool:
        """A failure that `expect` names is the bug, even if it looks like the machine's fault."""
        could_be = self.at_import or observation.outcome == "failed"
        return bool(self.expect) and could_be and self.metric is None and self.sought_in(observation) is not None

    def sought_in(self, observation: Observation) -> Failure | None:
        """Ranks race, so the failure counts whichever of them showed it."""
        if self.compare and (observation.outcome == "passed" or self.only_differences):
            return self.compare.failure(observation)
        return next(filter(self._is_sought, observation.failures), None)

    def value(self, observation: Observation) -> float | None:
        return observation.metrics.get(self.metric.name) if self.metric and observation.outcome == "passed" else None

    def can_judge(self, observation: Observation) -> bool:
        """A metric's value is neither good nor bad until a threshold or the search divides them."""
        is_undivided = self.metric is not None and self.metric.threshold is None and self.cut is None
        return not is_undivided or self.value(observation) is None

    def detail(self, observation: Observation) -> str | None:
        failure = self.sought_in(observation) or next(iter(observation.failures), None)
        if observation.outcome != "passed":
            return observation.detail or (failure.headline if failure else None)
        if self.metric is None:
            return self.compare.detail(observation) if self.compare else None
        value, name = self.value(observation), self.metric.name
        return f"it printed no line `REPRO_METRIC {name}=...`" if value is None else f"{name}={value:.4g}"

    def _is_sought(self, failure: Failure) -> bool:
        if self.expect:
            return matches(self.expect, failure)
        return self.learned is None or same_failure(self.learned, failure)

    def _metric_verdict(self, metric: Metric, observation: Observation) -> Verdict:
        value = self.value(observation)
        if value is None:
            return "fail" if observation.timed_out else "other_failure"
        cut = self.cut if metric.threshold is None else metric.threshold
        is_worse = cut is not None and (value > cut if metric.worse == "higher" else value < cut)
        return "fail" if is_worse else "pass"


def commonest_failure(observations: Sequence[Observation], *, at_import: bool = False) -> Failure | None:
    """What the failing end does as a rule, so that one stray error is not taken for the bug."""
    firsts = [each.failures[0] for each in observations if (at_import or each.outcome == "failed") and each.failures][
        :20
    ]
    return max(firsts, key=lambda one: sum(same_failure(one, other) for other in firsts), default=None)
