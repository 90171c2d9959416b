"""Print, as one line of JSON, the text and the tensors of the files that a repro wrote.

Loading a pickle runs its code, so this happens in the sandbox, and only numbers and text come out.
"""

from __future__ import annotations

import ast
import glob
import hashlib
import importlib
import inspect
import json
import math
import os
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import IO, Any, NamedTuple

MOST_VALUES = 2**18  # of one run, which is stored. A tensor that exceeds its part of them is summarised.
UNWRITTEN = 10**9  # the time of change that a file is given before the run
_FEWEST_VALUES = 256
_LONGEST_TEXT = 2**21
_TORCH_FILES = (".pt", ".pth", ".bin", ".ckpt", ".pth.tar")
_CODES = {"f2": "e", "f4": "f", "f8": "d", "b1": "B", "i1": "b", "i2": "h", "i4": "i", "i8": "q"}
_CODES.update({"u1": "B", "u2": "H", "u4": "I", "u8": "Q"})


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: Sequence[int]
    read: Callable[[int, int], Sequence[float]]  # from which element, and how many


def _reading(file: IO[bytes], offset: int, code: str, order: str = "<") -> Callable[[int, int], Sequence[float]]:
    size = struct.calcsize(order + code)

    def read(start: int, count: int) -> Sequence[float]:
        file.seek(offset + start * size)
        return struct.unpack(f"{order}{count}{code}", file.read(count * size))

    return read


def _size(shape: Sequence[int]) -> int:
    return shape[0] * _size(shape[1:]) if shape else 1


def _npy(file: IO[bytes], name: str) -> Tensor:
    magic = file.read(8)
    if not magic.startswith(b"\x93NUMPY"):
        raise ValueError("it is not in NumPy's format")
    length = int.from_bytes(file.read(2 if magic[6] == 1 else 4), "little")
    header = ast.literal_eval(file.read(length).decode())
    dtype, shape = str(header["descr"]), list(header["shape"])
    parts = {"c8": "f4", "c16": "f8"}.get(dtype[1:])
    if (parts or dtype[1:]) not in _CODES:
        raise ValueError(f"it holds {dtype}, and only arrays of numbers can be compared")
    read = _reading(file, file.tell(), _CODES[parts or dtype[1:]], dtype[0].replace("|", "<"))
    kind = {"f": "float", "i": "int", "u": "uint", "c": "complex"}.get(dtype[1])
    dtype = f"{kind}{8 * int(dtype[2:])}" if kind else "bool"
    if not header["fortran_order"]:
        return Tensor(name, dtype, shape + [2] * bool(parts), read)
    order, step = [0], 2 if parts else 1
    for extent in shape:  # a change of the layout alone is no difference
        order, step = [at + index * step for at in order for index in range(extent)], step * extent
    stored = read(0, step)
    values = [stored[at + part] for at in order for part in range(2 if parts else 1)]
    return Tensor(name, dtype, shape + [2] * bool(parts), lambda start, count: values[start : start + count])


def _small_float(bits: int, exponent_bits: int) -> float:
    """Of float8_e4m3fn or float8_e5m2."""
    if exponent_bits == 5:
        return float(struct.unpack("<e", bytes([0, bits]))[0])
    exponent, fraction = bits >> 3 & 15, bits & 7
    size = math.ldexp(fraction + 8 * bool(exponent), max(exponent, 1) - 10)
    return math.nan if bits & 127 == 127 else -size if bits & 128 else size


def _safetensor(file: IO[bytes], start: int, name: str, entry: dict[str, Any]) -> Tensor:
    dtype, shape, offset = entry["dtype"], entry["shape"], start + entry["data_offsets"][0]
    if dtype == "BF16":
        halves = _reading(file, offset, "H")

        def widened(at: int, count: int) -> Sequence[float]:
            return struct.unpack(f"<{count}f", struct.pack("<" + "xxH" * count, *halves(at, count)))

        return Tensor(name, dtype, shape, widened)
    if dtype in ("F8_E4M3", "F8_E5M2"):
        table, codes = [_small_float(bits, int(dtype[4])) for bits in range(256)], _reading(file, offset, "B")
        return Tensor(name, dtype, shape, lambda at, count: [table[int(code)] for code in codes(at, count)])
    if dtype == "C64":
        return Tensor(name, dtype, [*shape, 2], _reading(file, offset, "f"))
    kind = "b1" if dtype == "BOOL" else f"{dtype[0].lower()}{int(dtype[1:]) // 8}"
    return Tensor(name, dtype, shape, _reading(file, offset, _CODES[kind]))


def _safetensors(file: IO[bytes]) -> list[Tensor]:
    length = int.from_bytes(file.read(8), "little")
    if length > os.fstat(file.fileno()).st_size:
        raise ValueError("it is not in the safetensors format")
    header = json.loads(file.read(length))
    return [_safetensor(file, 8 + length, name, header[name]) for name in sorted(header) if name != "__metadata__"]


def _torch_tensor(torch: Any, name: str, tensor: Any) -> Tensor:
    dtype = str(tensor.dtype).replace("torch.", "")
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    tensor = tensor.detach().cpu()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    tensor = torch.stack([tensor.real, tensor.imag], -1) if tensor.is_complex() else tensor
    flat = tensor.reshape(-1)
    return Tensor(name, dtype, list(tensor.shape), lambda at, count: flat[at : at + count].double().tolist())


def _leaves(torch: Any, name: str, value: Any) -> Iterator[Tensor | str]:
    if isinstance(value, torch.Tensor):
        yield _torch_tensor(torch, name, value)
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str) if type(value) is dict else value:
            yield from _leaves(torch, f"{name}.{key}" if name else str(key), value[key])
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from _leaves(torch, f"{name}[{index}]", item)
    elif hasattr(value, "state_dict"):
        yield from _leaves(torch, name, value.state_dict())
    elif type(value).__name__ == "ndarray" and value.dtype.kind in "biufc":
        yield _torch_tensor(torch, name, torch.tensor(value))
    elif hasattr(value, "local_shards"):
        yield from _leaves(torch, name, [shard.tensor for shard in value.local_shards()])
    elif hasattr(value, "__dataclass_fields__") or repr(value) == object.__repr__(value):
        fields = {key: item for key, item in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
        yield from _leaves(torch, name, fields)
    else:
        yield f"{name or 'value'} = {value!r}\n"


def _torch_file(path: str) -> list[Tensor | str]:
    torch = importlib.import_module("torch")
    options = {"weights_only": False} if "weights_only" in inspect.signature(torch.load).parameters else {}
    return list(_leaves(torch, "", torch.load(path, map_location="cpu", **options)))


def _text(file: IO[bytes]) -> str:
    data = file.read(_LONGEST_TEXT + 1)
    if b"\0" not in data and len(data) <= _LONGEST_TEXT:
        return data.decode("utf-8-sig", "replace")
    if b"\0" not in data:
        raise ValueError("it has more than 2 MB of text. Save the numbers as tensors")
    digest = hashlib.sha256(data)
    for chunk in iter(lambda: file.read(2**20), b""):
        digest.update(chunk)
    return f"sha256_{digest.hexdigest()}\n"


def _contents(path: str) -> Sequence[Tensor | str]:
    """The file stays open, since its tensors are read later."""
    name, file = path.lower(), open(path, "rb")  # noqa: SIM115
    if name.endswith(".npy"):
        return [_npy(file, "")]
    if name.endswith(".npz"):
        archive = zipfile.ZipFile(file)
        return [_npy(archive.open(member), member[: -len(".npy")]) for member in sorted(archive.namelist())]
    if name.endswith(".safetensors"):
        return _safetensors(file)
    return _torch_file(path) if name.endswith(_TORCH_FILES) else [_text(file)]


def _summary(block: Sequence[float]) -> list[float]:
    """None of these is beyond a tolerance unless an element is. The last changes with any value, sign or order."""
    size = sum(map(abs, block)) + sum(accumulate(block)) / (2 * len(block))
    if not math.isfinite(size) and not all(map(math.isfinite, block)):  # a mask must not hide the elements beside it
        size = _summary([each if math.isfinite(each) else 0.0 for each in block])[-1]
        return [block[0], math.nan if any(map(math.isnan, block)) else min(block), max(block), size]
    return [block[0], min(block), max(block), size / (1.5 * len(block))]


def _packed(tensor: Tensor, most: int) -> dict[str, object]:
    size = _size(tensor.shape)
    block = 0 if size <= most else math.ceil(4 * size / most)
    if block:
        values = [each for at in range(0, size, block) for each in _summary(tensor.read(at, min(block, size - at)))]
    else:
        values = list(tensor.read(0, size))
    data = zlib.compress(struct.pack(f"<{len(values)}d", *values), 1).hex()
    return {"name": tensor.name, "dtype": tensor.dtype, "shape": tensor.shape, "values": data, "block": block}


def matching_files(pattern: str, root: str = "") -> list[str]:
    plain = os.path.join(root, pattern)
    paths = [plain] if os.path.exists(plain) else glob.glob(os.path.join(glob.escape(root), pattern), recursive=True)
    below = [os.path.join(folder, name) for path in paths for folder, _, names in os.walk(path) for name in names]
    return sorted(filter(os.path.isfile, {*paths, *below}))


def _files(pattern: str) -> list[str]:
    return [path for path in matching_files(pattern) if os.lstat(path).st_mtime != UNWRITTEN]


def read_outputs(patterns: Sequence[str]) -> dict[str, Any]:
    """Either `outputs`, or `trouble` with the reason."""
    for pattern in patterns:
        if not _files(pattern):
            return {"trouble": f"it wrote no {pattern} in its working folder, so there is nothing to compare"}
    contents, outputs = {}, []
    try:
        for path in dict.fromkeys(path for pattern in patterns for path in _files(pattern)):
            contents[path] = _contents(path)
        count = sum(isinstance(each, Tensor) for items in contents.values() for each in items)
        most = max(MOST_VALUES >> (count - 1).bit_length(), _FEWEST_VALUES)
        for path, items in contents.items():
            tensors = [_packed(each, most) for each in items if isinstance(each, Tensor)]
            text = "".join(each for each in items if isinstance(each, str))
            outputs.append({"name": path, "text": text, "tensors": tensors})
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        remedy = ". Save tensors or a state_dict, not objects of the script" if "__main__" in reason else ""
        return {"trouble": f"{path} cannot be read: {reason}{remedy}"}
    return {"outputs": outputs}


if __name__ == "__main__":
    sys.path[:1] = [os.environ["REPRO_DIR"], os.getcwd()]  # a pickle may name the repro's own modules
    print("\n" + json.dumps(read_outputs(sys.argv[1:])))
