"""The docker runtime: a fresh container for each job."""

import re
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, ImageNotFound, NotFound
from docker.models.containers import Container
from requests import RequestException

from bisector.envs.interpreter import Interpreter
from bisector.machine import Platform
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, says_disk_full
from bisector.model.events import Listener, Note
from bisector.runner.runtimes import Confinement, SandboxLostError
from bisector.runner.runtimes.docker_engine import ENGINE_ERRORS
from bisector.runner.runtimes.docker_options import Options, container_options, gpu_options, host_path
from bisector.runner.runtimes.images import LIST_PYTHONS, Images, python_lines
from bisector.runner.runtimes.terminal import relay
from bisector.store import Facts

OWNER_LABEL = "torch-bisector.owner"
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}  # Podman gives Go's names


class DockerRuntime:
    name = "docker"

    def __init__(self, client: docker.DockerClient, owner: str, image: str | None, known: Facts, listener: Listener):
        self._client = client
        self._owner = owner
        self._listener = listener
        self._known = known
        self._images = Images(image, self._inspect)
        self._memlock = True

    def platform(self) -> Platform:
        with _engine_errors():
            return self._images.platform(lambda: _ARCHITECTURES.get(arch := self._info["Architecture"], arch))

    def has_python(self, version: str) -> bool:
        return self._images.has_python(version)

    def interpreter(self, version: str) -> Interpreter:
        return self._images.interpreter(version)

    def execute(
        self, interpreter: Interpreter, argv: list[str], confinement: Confinement, limit: float, cancel: Cancel
    ) -> str:
        return self._output_of(str(interpreter.image_id), argv, confinement, limit, cancel)

    def interact(self, interpreter: Interpreter, argv: list[str], confinement: Confinement) -> int:
        extra = {"tty": True, "stdin_open": True}
        with _engine_errors(), self._running(str(interpreter.image_id), argv, confinement, extra) as container:
            stream: Any = container.attach_socket(params={"stdin": 1, "stdout": 1, "stream": 1, "logs": 1})
            size = shutil.get_terminal_size()
            container.resize(size.lines, size.columns)
            relay(getattr(stream, "_sock", stream))
            return int(container.wait()["StatusCode"])

    def remove_leftovers(self, owner: str) -> None:
        with _engine_errors():
            for found in self._client.api.containers(all=True, filters={"label": f"{OWNER_LABEL}={owner}"}):
                with suppress(APIError):
                    self._client.api.remove_container(found["Id"], force=True, v=True)

    def close(self) -> None:
        """Also removes a container whose creation was interrupted before we learned its id."""
        try:
            self.remove_leftovers(self._owner)
        finally:
            self._client.close()

    def _inspect(self, name: str) -> list[Interpreter]:
        with _engine_errors():
            image_id = self._image_id(name)
        lines = self._known.get(image_id)
        if lines is None:
            lines = python_lines(self._output_of(image_id, LIST_PYTHONS), name, "The engine")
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

    def _output_of(
        self,
        image: str,
        argv: list[str],
        confinement: Confinement | None = None,
        limit: float = 120,
        cancel: Cancel | None = None,
    ) -> str:
        with _engine_errors(), self._running(image, argv, confinement or Confinement(), {}) as container:
            deadline = time.monotonic() + limit
            with (Cancel() if cancel is None else cancel).waking(lambda: _kill(container)):
                while not _ends_soon(container):
                    if time.monotonic() > deadline:
                        return "it ran past its time limit"
            return container.logs(tail=200).decode(errors="replace")

    @contextmanager
    def _running(self, image: str, argv: list[str], confinement: Confinement, extra: Options) -> Iterator[Container]:
        ways = gpu_options(confinement.gpus, prefers_cdi=bool(confinement.gpus.gpus) and self._is_podman)
        while True:
            options = self._options(confinement, ways[0]) | extra
            container = self._client.containers.create(image, argv[1:], entrypoint=argv[:1], **options)
            try:
                try:
                    container.start()
                except APIError as error:
                    self._choose_another_way(str(error.explanation), ways)
                    continue
                yield container
                return
            finally:
                with suppress(*ENGINE_ERRORS):
                    container.remove(force=True, v=True)

    def _choose_another_way(self, refusal: str, ways: list[Options]) -> None:
        if self._memlock and "rlimit" in refusal:
            self._memlock = False
            self._listener(Note("This engine does not allow unlimited memlock, so containers get its default."))
        elif len(ways) > 1:
            ways.pop(0)
        elif ways[0]:
            raise MachineError(
                f"The engine could not give the container its GPUs ({refusal}). Install the NVIDIA Container Toolkit "
                "or ROCm's drivers, or use --runtime local or --device cpu."
            )
        else:
            raise SandboxLostError(f"The engine could not start a container ({refusal}). Try --runtime local.")

    def _options(self, confinement: Confinement, gpus: Options) -> Options:
        options = container_options(
            confinement,
            lambda path: host_path(path, self._own_mounts),
            network="host" if confinement.host_network else self._network,
            rootless=any("rootless" in option for option in self._info.get("SecurityOptions") or []),
            memlock=self._memlock,
            is_snap=str(self._info.get("DockerRootDir")).startswith("/var/snap/"),
        )
        environment = options["environment"] | gpus.get("environment", {})
        return options | gpus | {"environment": environment, "labels": {OWNER_LABEL: self._owner}}

    @cached_property
    def _info(self) -> dict[str, Any]:
        return dict(self._client.info())

    @cached_property
    def _is_podman(self) -> bool:
        return "podman" in str(self._client.version()).lower()

    @cached_property
    def _network(self) -> str:
        return "bridge" if self._client.api.networks(filters={"driver": "bridge"}) else "host"

    @cached_property
    def _own_mounts(self) -> list[dict[str, Any]] | None:
        """If this process is in a container of the same engine, the containers that it starts are its siblings."""
        if not (Path("/.dockerenv").exists() or Path("/run/.containerenv").exists()):
            return None
        ids = re.findall(r"containers/([0-9a-f]{64})/\S* /etc/host", Path("/proc/self/mountinfo").read_text())
        for candidate in [*ids[:1], socket.gethostname()]:
            with suppress(NotFound):
                return list(self._client.api.inspect_container(candidate)["Mounts"])
        return None


def _ends_soon(container: Container) -> bool:
    try:
        container.wait(timeout=2)
    except RequestException:  # only the request timed out; a dead engine fails the next line
        container.reload()
        return container.status != "running"
    return True


def _kill(container: Container) -> None:
    with suppress(*ENGINE_ERRORS):
        container.kill()


@contextmanager
def _engine_errors() -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        reason = str(getattr(error, "explanation", None) or "it does not answer")
        if says_disk_full(reason):
            raise MachineError.disk_full("the Docker engine's storage") from None
        if "bind source path does not exist" in reason or "ounts denied" in reason:
            raise MachineError(
                f"The engine cannot see this machine's files ({reason}). Use an engine on this machine and share the "
                "cache's folder with it, or use --runtime local."
            ) from None
        raise SandboxLostError(
            f"The Docker engine failed ({reason}). Restart it and run the command again, or use --runtime local."
        ) from None
