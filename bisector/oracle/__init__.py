"""What runs prove. Nothing outside this package decides how many are enough."""

from bisector.oracle.bisect import bisect
from bisector.oracle.criterion import Criterion
from bisector.oracle.oracle import Confirmation, Oracle
from bisector.oracle.timeline import Finding, Timeline
from bisector.search import reduce

__all__ = ["Confirmation", "Criterion", "Finding", "Oracle", "Timeline", "bisect", "reduce"]
