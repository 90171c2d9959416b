"""Container images, and the Python that each offers."""

import threading
from collections.abc import Callable

from docker import DockerClient
from docker.errors import APIError, ImageNotFound

from bisector.model.errors import MachineError
from bisector.model.events import Listener, Note
from bisector.sandbox.runtime import DESCRIBE_PYTHON, Interpreter
from bisector.store import Facts

# Bookworm, because newer glibc refuses some old wheels; not slim, because torch.compile needs a C++ compiler.
DEFAULT_IMAGE = "python:{python}-bookworm"

_DESCRIBE_ALL = 'for p in python3 python $(seq -f python3.%g 7 20); do "$p" -I -S -c "$0" 2>/dev/null; done; true'


class Images:
    def __init__(
        self,
        client: DockerClient,
        template: str | None,
        known: Facts,
        output_of: Callable[[str, list[str]], str],
        listener: Listener,
    ) -> None:
        self._client = client
        self._template = template or DEFAULT_IMAGE
        self._known = known
        self._output_of = output_of
        self._listener = listener
        self._offered: dict[str, list[Interpreter]] = {}
        self._lock = threading.Lock()

    @property
    def one_per_python(self) -> bool:
        return "{python}" in self._template

    def name(self, python: str) -> str:
        return self._template.replace("{python}", python)

    def interpreters(self, python: str) -> list[Interpreter]:
        """Those of the image that is meant for this Python."""
        name = self.name(python)
        with self._lock:
            if name not in self._offered:
                self._offered[name] = self._inspect(name)
            return self._offered[name]

    def _inspect(self, name: str) -> list[Interpreter]:
        image_id = self._image_id(name)
        lines = self._known.get(image_id)
        if lines is None:
            output = self._output_of(image_id, ["/bin/sh", "-c", _DESCRIBE_ALL, DESCRIBE_PYTHON])
            lines = [line for line in output.splitlines() if line.startswith('{"path"')]
            if not lines:
                raise MachineError(
                    f"The image {name} has no python3 on its PATH that is built for glibc, as PyTorch's wheels need. "
                    "Give another with --image."
                )
            self._known.put(image_id, lines)
        return [Interpreter.parse(line, f"docker {image_id}", name, image_id) for line in lines]

    def _image_id(self, name: str) -> str:
        try:
            return str(self._client.images.get(name).id)
        except ImageNotFound:
            self._listener(Note(f"Pulling the image {name}."))
        try:
            return str(self._client.images.pull(name).id)
        except APIError as error:
            raise MachineError(
                f"The image {name} is not on this engine and could not be pulled ({error.explanation}). Pull it "
                "yourself, name another with --image, or use --runtime local."
            ) from None
