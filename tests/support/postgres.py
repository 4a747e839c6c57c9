"""A real PostgreSQL server of the tests' own, on loopback.

`fresh_database()` is all that most tests need. One that stops or restarts the server makes its own `Cluster`.
"""

import atexit
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import pytest

USER = "a2a"


def program(name):
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not (initdb := packaged[-1] if packaged else shutil.which("initdb")):
        pytest.skip("needs postgresql")
    return str(Path(initdb).resolve().with_name(name))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, **settings):
        """With `fsync` off a commit still survives the server's crash, though not the machine's."""
        initdb = program("initdb")
        self.settings = {"fsync": "off", "shared_buffers": "32MB", "unix_socket_directories": ""} | settings
        self.folder = Path(tempfile.mkdtemp(prefix="dsh-a2a-postgres-"))
        self.data, self.log_file = self.folder / "data", self.folder / "log"
        self.process = None
        self._numbers = itertools.count(1)
        self._as_owner = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            owner = pwd.getpwnam("nobody")
            os.chown(self.folder, owner.pw_uid, owner.pw_gid)
            self._as_owner |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        options = ["--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C", f"--username={USER}"]
        subprocess.run([initdb, *options, self.data], check=True, stdout=subprocess.DEVNULL, **self._as_owner)
        self.port = free_port()
        self.start()

    def url(self, database):
        return f"postgresql://{USER}@127.0.0.1:{self.port}/{database}"

    def fresh_database(self):
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    def sql(self, statement, url=None):
        argv = [program("psql"), "-XAtq", "-c", statement, url or self.url("postgres")]
        return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def start(self):
        settings = self.settings | {"listen_addresses": "127.0.0.1", "port": self.port}
        argv = [program("postgres"), "-D", self.data, *(f"--{name}={value}" for name, value in settings.items())]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(argv, stdout=log, stderr=log, **self._as_owner)
        deadline = time.monotonic() + 60
        while subprocess.run([program("pg_isready"), "-qd", self.url("postgres")]).returncode:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start:\n{self.log_file.read_text()}")
            time.sleep(0.02)

    def stop(self, *, crash=False):
        """After a crash, the next start recovers from the write-ahead log."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@cache
def shared_cluster():
    cluster = Cluster()
    atexit.register(cluster.close)
    return cluster


def fresh_database():
    """The URL of a new, empty database. Its server starts on first use, and stops when this process ends."""
    return shared_cluster().fresh_database()
