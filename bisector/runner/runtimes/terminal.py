"""Join this terminal to a container's."""

import os
import select
import socket
import sys
import termios
import tty


def relay(connection: socket.socket) -> None:
    """Copy bytes both ways until the container closes its side."""
    keyboard = sys.stdin.fileno()
    saved = termios.tcgetattr(keyboard) if os.isatty(keyboard) else None
    sources = [connection.fileno(), keyboard]
    connection.settimeout(None)
    try:
        if saved:
            tty.setraw(keyboard)
        while True:
            ready = select.select(sources, [], [])[0]
            if connection.fileno() in ready:
                output = connection.recv(2**16)
                if not output:
                    return
                sys.stdout.buffer.write(output)
                sys.stdout.buffer.flush()
            if keyboard in ready:
                typed = os.read(keyboard, 2**12)
                connection.sendall(typed or b"exit\n")
                if not typed:
                    sources.remove(keyboard)
    finally:
        if saved:
            termios.tcsetattr(keyboard, termios.TCSADRAIN, saved)
