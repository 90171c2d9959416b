"""PyTorch's index, with a folder for each variant; and the choice between it and the others."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, urlsplit

from bisector.index.http import Http
from bisector.index.indexes import FolderIndex, Index, PackageIndex, PagedIndex, local_path
from bisector.index.names import ANY_VARIANT, Listed, parse_name
from bisector.model.build import Wheel
from bisector.model.errors import UnreachableError
from bisector.projects.torch.history import KNOWN_VARIANTS

PYTORCH_RELEASES = "https://download.pytorch.org/whl"


class PyTorchIndex(PagedIndex):
    hides_old_files = True

    def variants(self, *, discover: bool) -> list[str]:
        seen = {each.name.variant for each in self._page("torch").offered} if discover else set()
        return sorted({*KNOWN_VARIANTS, *seen} - {ANY_VARIANT})

    def wheels(self, project: str, variant: str, *, yanked: bool = False) -> list[Listed]:
        page = self._page(f"{variant}/{project}")
        return [each for each in (page.yanked if yanked else page.offered) if each.name.project == project]

    def _why_empty(self, project: str, variant: str) -> str:
        return self._page(f"{variant}/{project}").trouble or f"its page lists no wheel of {project}"

    def unlisted(self, filename: str, variant: str) -> Listed | None:
        name = parse_name(filename)
        url = "/".join(filter(None, (self._url, variant, quote(filename))))
        size = self._http.size(url) if name else None
        return Listed(name, Wheel(filename, url, size=size or None)) if name and size is not None else None

    def mirrors(self, wheel: Wheel) -> list[str]:
        # Links lead to a second host, which sometimes refuses a file that the index's own host has.
        own, linked = urlsplit(self._url), urlsplit(wheel.url)
        return list(dict.fromkeys([wheel.url, linked._replace(scheme=own.scheme, netloc=own.netloc).geturl()]))

    def dependency_source(self, variant: str) -> tuple[str, ...]:
        return (f"{self.name}/{variant}",)


def open_index(source: str, flag: str, http: Http, package: str = "torch") -> Index:
    if source == "none":
        return Index()
    if source == "pypi":
        return PackageIndex(http)
    if source.startswith(("http://", "https://")):
        return PyTorchIndex(source, http)
    return FolderIndex(local_path(source) or Path(source), flag, package)


def default_release_index(http: Http, note: Callable[[str], None], preferred: str = PYTORCH_RELEASES) -> Index:
    """PyTorch's, for its small CPU wheels; the package index where that is out of reach."""
    index = PyTorchIndex(preferred, http)
    try:
        if index.wheels("torch", "cpu"):
            return index
    except UnreachableError:
        pass
    note("PyTorch's release index cannot be reached, so releases come from the package index (larger CUDA builds).")
    return PackageIndex(http)
