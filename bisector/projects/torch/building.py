"""PyTorch's documented source build is its PEP 517 backend, with submodules, steered by variables. Pure."""


def build_variables(variant: str) -> dict[str, str]:
    """Its C++ tests take long to build and are never run. A wheel for the CPU must not pick up a toolkit."""
    return {"BUILD_TEST": "0", **({"USE_CUDA": "0", "USE_ROCM": "0", "USE_XPU": "0"} if variant == "cpu" else {})}
