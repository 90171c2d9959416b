"""What a file's name says of its part in a build. Pure."""

import re

_COMPILED = re.compile(r"\.(?:so(?:\.[\w.]+)?|dylib|dll|pyd|a|o|cubin|hsaco|metallib|pyc)$")
_COMPILER_INPUT = re.compile(
    r"\.(?:c|cc|cpp|cxx|h|hh|hpp|cu|cuh|hip|m|mm|metal|pyx|pxd|pxi|rs|f|f90|s|asm|cmake|in|bzl|lds)$"
    r"|(?:^|/)(?:CMakeLists\.txt|Makefile|meson\.build|Cargo\.(?:toml|lock))$",
    re.IGNORECASE,
)


def is_compiled(path: str) -> bool:
    return _COMPILED.search(path) is not None


def is_compiler_input(path: str) -> bool:
    return _COMPILER_INPUT.search(path) is not None
