"""What a run printed or wrote for `compare`, and how the builds of a result differ in it."""

from pydantic import BaseModel, ConfigDict

STDOUT = "stdout"


class Tensor(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str  # empty for the only one of its file
    dtype: str
    shape: tuple[int, ...]
    values: str  # little-endian doubles, compressed with zlib, in hex
    block: int = 0  # if not 0, `values` has four figures for each block of so many elements, in place of them


class Output(BaseModel):
    """One stream or file."""

    model_config = ConfigDict(frozen=True)

    name: str
    text: str = ""
    tensors: tuple[Tensor, ...] = ()


class BuildOutput(BaseModel):
    version: str
    fails: bool
    value: str  # what it has at the place that `Difference.where` names
    largest: float  # its largest difference from the good end, relative to the mean size of that quantity
    share: float  # of the whole difference: 0 on the good end, 1 on the bad one


class Difference(BaseModel):
    reference: str  # the build whose output is taken as the truth
    where: str  # the first line or tensor that differs
    builds: list[BuildOutput]  # the oldest first
    rtol: float | None = None
    atol: float | None = None
