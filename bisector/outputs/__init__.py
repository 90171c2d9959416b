"""What runs printed or wrote, compared as numbers. Pure. It loads numpy, so it is imported only where it is needed."""

from bisector.outputs.comparison import Comparison, Mismatch

__all__ = ["Comparison", "Mismatch"]
