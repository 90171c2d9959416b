"""Reach the engine that DOCKER_HOST or the current Docker context names: Docker's own, or Podman."""

import os

import docker
from docker.errors import DockerException
from requests import RequestException

from bisector.model.errors import MachineError

ENGINE_ERRORS = (DockerException, RequestException)


def connect() -> docker.DockerClient:
    try:
        client = docker.from_env(timeout=5)
        client.ping()
    except ENGINE_ERRORS as error:
        if "Permission denied" not in str(error):
            raise MachineError("No Docker engine answers. Start one, or set DOCKER_HOST.") from None
        raise MachineError(
            f"This user may not use the Docker engine ({os.environ.get('DOCKER_HOST') or 'its socket'}: Permission "
            "denied). Join the docker group with `sudo usermod -aG docker $USER`, and log in again."
        ) from None
    client.api.timeout = 120
    return client
