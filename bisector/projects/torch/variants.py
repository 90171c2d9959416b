"""Which of PyTorch's variants can use which GPUs."""

import datetime as dt
import re

from bisector.index.catalog import Nightlies
from bisector.index.names import numbers
from bisector.machine import Accelerators

_MOST_LAG = dt.timedelta(days=7)  # behind the newest nightly, for a variant that is still built
_OLDEST_DRIVER = {9: 396, 10: 440, 11: 450, 12: 525, 13: 580}
# (compute capability, the first CUDA whose wheels have kernels for it), newest first.
_FIRST_CUDA = (((10, 0), (12, 8)), ((9, 0), (11, 8)), ((8, 0), (11, 0)))
# (CUDA, the oldest compute capability that its wheels still have kernels for), newest first.
_OLDEST_CAPABILITY = (((13, 0), (7, 5)), ((12, 8), (7, 0)), ((12, 0), (5, 0)))


def why_unsuitable(variant: str, accelerators: Accelerators) -> str | None:
    """Why wheels of this variant cannot use these GPUs, or None if they can."""
    if variant.startswith("rocm"):
        return None if accelerators.vendor == "amd" else f"{variant} needs an AMD GPU"
    cuda = cuda_version(variant)
    if cuda is None:
        return f"{variant} wheels have no CUDA" if variant in ("cpu", "xpu") else None
    if accelerators.vendor != "nvidia":
        return f"{variant} needs an NVIDIA GPU"
    needed = _OLDEST_DRIVER.get(cuda[0], max(_OLDEST_DRIVER.values()))
    driver = re.match(r"\d+", accelerators.driver or "")
    gpu, reasons = accelerators.gpus[0], []
    if driver and int(driver[0]) < needed:
        reasons.append(f"{variant} needs driver {needed} or newer, and this one is {accelerators.driver}")
    if gpu.capability and not _has_kernels(cuda, gpu.capability):
        reasons.append(f"{variant} wheels have no kernels for {gpu.name}")
    return "; ".join(reasons) or None


def current_variants(nightlies: Nightlies, accelerators: Accelerators) -> list[str]:
    """Those that are still built, for this vendor's GPUs or for none."""
    newest = _newest_days(nightlies, accelerators)
    return sorted((variant for variant, day in newest.items() if max(newest.values()) - day <= _MOST_LAG), key=numbers)


def why_no_current_nightly(nightlies: Nightlies, accelerators: Accelerators) -> str | None:
    """A retired variant's page stays as it was, so its last build would look like the latest for ever."""
    newest, current = _newest_days(nightlies, accelerators), current_variants(nightlies, accelerators)
    usable = {variant: day for variant, day in newest.items() if why_unsuitable(variant, accelerators) is None}
    if not newest or usable.keys() & current:
        return None
    needs = [why_unsuitable(variant, accelerators) for variant in current if variant != "cpu"]
    last = f" The newest that does is from {max(usable.values())}." if usable else ""
    return f"No current nightly suits these GPUs: {needs[0] if needs else 'only CPU wheels are built'}.{last}"


def cuda_version(variant: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"cu(\d+)(\d)", variant)
    return (int(match[1]), int(match[2])) if match else None


def _newest_days(nightlies: Nightlies, accelerators: Accelerators) -> dict[str, dt.date]:
    prefix = "rocm" if accelerators.vendor == "amd" else "cu"
    variants = [each for each in nightlies.index.variants(discover=True) if each == "cpu" or each.startswith(prefix)]
    return {variant: dates[-1] for variant in variants if (dates := nightlies.listed_dates(variant))}


def _has_kernels(cuda: tuple[int, int], capability: tuple[int, int]) -> bool:
    too_new = any(capability >= first and cuda < needs for first, needs in _FIRST_CUDA)
    too_old = any(cuda >= since and capability < oldest for since, oldest in _OLDEST_CAPABILITY)
    return not (too_new or too_old)
