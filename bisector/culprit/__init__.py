"""From two neighbouring builds to what changed, the suspects, and the proven commit."""

from bisector.culprit.narrow import Narrowing, narrow

__all__ = ["Narrowing", "narrow"]
