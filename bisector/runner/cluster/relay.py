"""The only code that talks to Ray: a script that passes calls on from a socket, and ends when that closes.

It is a process of its own because Ray takes over its driver's signals and output, and ends that process
with exit code 1 when the head is lost.
"""

import logging
import os
import pickle
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_CENSUS_INTERVAL = 1.0


def run_on_node(call: bytes) -> tuple[str, Any]:
    """Ray sends this function by value, so it can answer from a node that lacks our libraries."""
    try:
        function, arguments = pickle.loads(call)
        return "returned", pickle.dumps(function(*arguments))
    except ImportError as error:
        return "lacking", str(error)
    except Exception as error:
        error.add_note(f"On the node:\n{traceback.format_exc()}")
        return "raised", pickle.dumps(error)


class Relay:
    def __init__(self, socket: "Connection[Any, Any]") -> None:
        self._socket = socket
        self._sending = threading.Lock()
        self._tasks: dict[int, Any] = {}
        self._task = ray.remote(max_retries=0)(run_on_node)

    def serve(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                number, request = self._socket.recv()
                if request:
                    self._submit(number, *request)
                elif task := self._tasks.get(number):
                    ray.cancel(task)

    def watch(self, address: str) -> None:
        """Connect, and then keep telling which nodes are alive and what they have free."""
        try:
            _connect(address)
            while True:
                free = {} if address.startswith("ray://") else available_resources_per_node()
                alive = [node for node in ray.nodes() if node["Alive"]]
                self._send(None, "census", [node | {"Free": free.get(node["NodeID"])} for node in alive])
                time.sleep(_CENSUS_INTERVAL)
        except Exception as error:
            self._send(None, "failed", _summary(error))

    def _submit(self, number: int, node_id: str, call: bytes, cpus: int, gpus: int) -> None:
        there = NodeAffinitySchedulingStrategy(node_id, soft=False)
        self._tasks[number] = self._task.options(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=there).remote(call)
        threading.Thread(target=self._answer, args=[number], daemon=True).start()

    def _answer(self, number: int) -> None:
        try:
            self._send(number, *ray.get(self._tasks[number]))
        except Exception as error:
            self._send(number, "lost", _summary(error))
        del self._tasks[number]

    def _send(self, number: int | None, kind: str, value: object) -> None:
        with self._sending, suppress(OSError):
            self._socket.send((number, kind, value))


def _connect(address: str) -> None:
    surroundings = {
        "py_modules": [str(Path(__file__).parents[2])],  # so every node runs this very code
        "excludes": ["__pycache__"],
        # A task narrows the visible GPUs itself, so that one without GPUs can still see which the node has.
        "env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"},
    }
    ray.init(address, runtime_env=surroundings, log_to_driver=False, logging_level=logging.ERROR)


def _summary(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def main(descriptor: str, address: str) -> None:
    relay = Relay(Connection(int(descriptor)))
    threading.Thread(target=relay.watch, args=[address], daemon=True).start()
    relay.serve()
    os._exit(0)  # Ray ends a departed driver's tasks; its own farewell waits for a head that may be gone


if __name__ == "__main__":
    main(*sys.argv[1:])
