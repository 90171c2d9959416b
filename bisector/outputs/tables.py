"""A run's outputs as tables of numbers: one for each tensor, and one for all the lines that have the same words."""

import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bisector.model.output import STDOUT, Output, Tensor
from bisector.outputs.lines import Line, Words, masked, read_lines, rows_of

Numbers = NDArray[np.float64]
Key = tuple[str, Words]  # the output's name, and what tells the table from its others
Patterns = frozenset[Words]

_FIGURES = ("first value", "minimum", "maximum", "weighted mean size")
_LONGEST_QUOTE = 160


@dataclass(frozen=True)
class Table:
    """A column holds one quantity, such as the loss at each step, or all the elements of a tensor."""

    output: Output
    values: Numbers
    lines: tuple[Line, ...] = ()
    tensor: Tensor | None = None
    position: int = 0  # of the tensor in its file

    def __len__(self) -> int:
        return len(self.lines) or 1

    def order(self, index: int | None) -> int:
        """Where the value with this flat index stands in the output. None is the table as a whole."""
        if self.tensor:
            return self.position
        width = len(self.lines[0].values)
        return self.lines[0].first_row if index is None else self.lines[index // width].rows[index % width]

    def where(self, index: int | None) -> str:
        name, tensor = self.output.name, self.tensor
        if tensor is None:
            return f"line {self.order(index) + 1}" + ("" if name == STDOUT else f" of {name}")
        within = f"{tensor.name} in {name}" if tensor.name else name
        if index is None or not tensor.shape:
            return within
        if tensor.block:
            return f"the {_FIGURES[index % 4]} of the block from element {index // 4 * tensor.block} of {within}"
        position = str([int(each) for each in np.unravel_index(index, tensor.shape)])
        return f"{tensor.name}{position} in {name}" if tensor.name else f"{name}{position}"

    def show(self, index: int | None) -> str:
        if self.tensor and index is None:
            return f"{self.tensor.dtype}{list(self.tensor.shape)}"
        if self.tensor:
            value = float(self.values.flat[index or 0])
            return repr(value) if self.tensor.dtype.endswith(("64", "128")) or self.tensor.block else f"{value:.9g}"
        at = self.order(index)
        row = rows_of(self.output.text.split("\n", at + 1)[at])[0].strip()
        if len(row) <= _LONGEST_QUOTE:
            return row
        return f"{row[:_LONGEST_QUOTE]}..." if index is None else f"... {float(self.values.flat[index])!r} ..."


@lru_cache(maxsize=64)
def read_tables(outputs: tuple[Output, ...], patterns: Patterns, unordered: frozenset[Key]) -> dict[Key, Table]:
    """In the order of the output. The lines of the tables in `unordered` are sorted."""
    tables: dict[Key, Table] = {}
    for output in outputs:
        for position, tensor in enumerate(output.tensors):
            values = np.frombuffer(zlib.decompress(bytes.fromhex(tensor.values)), "<f8").reshape(-1, 1)
            key = output.name, (tensor.name, tensor.dtype, str(tensor.shape), str(tensor.block))
            tables[key] = Table(output, values, tensor=tensor, position=position)
        alike: dict[Words, list[Line]] = {}
        for line in masked(read_lines(output.text), patterns):
            alike.setdefault(line.words, []).append(line)
        for words, lines in alike.items():
            if (output.name, words) in unordered:
                lines.sort(key=lambda line: line.values)
            values = np.array([line.values for line in lines], dtype=np.float64)
            tables[output.name, words] = Table(output, values, tuple(lines))
    return tables
