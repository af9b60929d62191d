"""Starts PostgreSQL, PgBouncer and Temporal on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for_port(port, process, seconds=90):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return socket.create_connection(("127.0.0.1", port), 1).close()
        except OSError:
            time.sleep(0.1)
    raise RuntimeError(f"{process.args} did not start listening on port {port}.")


class Service:
    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="mapae-service-")), free_port()
        try:
            self.create()
            self.start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def create(self):
        pass


class Postgres(Service):
    @staticmethod
    def programs():
        """Finds PostgreSQL's programs, which Debian keeps off the PATH."""
        found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))[-1:]]
        found += filter(None, [shutil.which("initdb")])
        return Path(found[0]).resolve().parent if found else None

    @property
    def url(self):
        return f"postgresql://mapae@127.0.0.1:{self.port}/postgres"

    def create(self):
        # PostgreSQL does not run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "mapae", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder}"
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)

    def stop(self):
        """Stops the server as a crash would, so that it recovers from its log on restart."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def _run(self, program, *arguments):
        command = [self.programs() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(
            command, user=self._user, cwd=self.folder, stdout=subprocess.DEVNULL, check=True
        )


class PgBouncer(Service):
    """PgBouncer with its defaults, which include session mode."""

    def __init__(self, postgres):
        self._postgres = postgres

    @staticmethod
    def programs():
        return shutil.which("pgbouncer")

    def url(self, database):
        return f"postgresql://mapae@127.0.0.1:{self.port}/{database}"

    def start(self):
        (self.folder / "users").write_text('"mapae" ""\n')
        (settings := self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            f"unix_socket_dir =\nauth_type = trust\nauth_file = {self.folder}/users\n"
        )
        user = []
        if os.geteuid() == 0:  # it does not run as root
            user = ["-u", "nobody"]
            for path in (self.folder, *self.folder.iterdir()):
                shutil.chown(path, "nobody")
        self._process = subprocess.Popen([self.programs(), "-q", *user, settings])
        wait_for_port(self.port, self._process)

    def stop(self):
        self._process.kill()
        self._process.wait()


class Temporal(Service):
    NAMESPACE = "mapae"

    @staticmethod
    def programs():
        return shutil.which("temporal")

    @property
    def engine(self):
        return {"temporal": f"127.0.0.1:{self.port}", "namespace": self.NAMESPACE}

    def start(self):
        command = [self.programs(), "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self.port), "--namespace", self.NAMESPACE]
        command += ["--db-filename", self.folder / "temporal.db", "--log-level", "error"]
        command += ["--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=normal"]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for_port(self.port, self._process)

    def stop(self):
        self._process.kill()
        self._process.wait()
