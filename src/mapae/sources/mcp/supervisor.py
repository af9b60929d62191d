"""A script that runs a stdio MCP server and makes sure that no process is left behind.

It leads the server's process group, and kills that group when the server exits or when Mapae does,
even by `kill -9`.
"""

import os
import signal
import subprocess
import sys
import threading


def main(parent: int, command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # the server handles it; we clean up afterwards
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"cannot start {command[0]}: {error.strerror}")
    os.close(0)
    os.close(1)
    waiter = threading.Thread(target=server.wait, daemon=True)
    waiter.start()
    while waiter.is_alive() and os.getppid() == parent:
        waiter.join(0.5)
    if waiter.is_alive():
        os.killpg(os.getpid(), signal.SIGTERM)
        waiter.join(2)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
