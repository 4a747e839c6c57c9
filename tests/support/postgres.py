"""A real PostgreSQL server of the tests' own, on loopback.

`fresh_database()` is all that most tests need. One that stops or restarts the server makes its own `Cluster`.
"""

import atexit
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from tests.support.network import free_port

USER = "a2a"


def program(name):
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not (initdb := packaged[-1] if packaged else shutil.which("initdb")):
        pytest.skip("needs postgresql")
    return str(Path(initdb).resolve().with_name(name))


def _as_owner(folder):
    """Gives the folder to the user that PostgreSQL runs as, and returns the options to run a program as that user."""
    if os.geteuid():
        return {"cwd": folder}
    owner = pwd.getpwnam("nobody")  # PostgreSQL refuses to run as root
    os.chown(folder, owner.pw_uid, owner.pw_gid)
    return {"cwd": folder, "user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}


@cache
def _pristine():
    """A data folder to copy, which costs a tenth of making one."""
    argv = [program("initdb"), "--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C", f"--username={USER}"]
    folder = Path(tempfile.mkdtemp(prefix="dsh-a2a-postgres-"))
    atexit.register(shutil.rmtree, folder)
    subprocess.run([*argv, "data"], check=True, stdout=subprocess.DEVNULL, **_as_owner(folder))
    return folder / "data"


class Cluster:
    def __init__(self, **settings):
        """With `fsync` off a commit still survives the server's crash, though not the machine's."""
        pristine = _pristine()
        self.settings = {"fsync": "off", "shared_buffers": "32MB", "unix_socket_directories": ""} | settings
        self.folder = Path(tempfile.mkdtemp(prefix="dsh-a2a-postgres-"))
        self.data, self.log_file = self.folder / "data", self.folder / "log"
        self.process = None
        self._numbers = itertools.count(1)
        self._as_owner = _as_owner(self.folder)
        subprocess.run(["cp", "-Rp", pristine, self.data], check=True, **self._as_owner)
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


class PgBouncer:
    """A real one in front of a `Cluster`, with its own defaults unless `settings` say otherwise."""

    def __init__(self, cluster, tls=None, **settings):
        """`tls` is a folder with `cert.pem` and `key.pem`, which clients must then use."""
        self._program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if not self._program:
            pytest.skip("needs pgbouncer")
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="dsh-a2a-pgbouncer-")), free_port()
        settings |= {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        settings |= {"auth_type": "trust", "auth_file": "users"}
        if tls:
            settings |= {"client_tls_cert_file": tls / "cert.pem", "client_tls_key_file": tls / "key.pem"}
            settings |= {"client_tls_sslmode": "require"}
        lines = ["[databases]", f"* = host=127.0.0.1 port={cluster.port}", "[pgbouncer]"]
        (self.folder / "ini").write_text("\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items())]))
        (self.folder / "users").write_text(f'"{USER}" ""\n')
        self.start()

    def url(self, database):
        """`database` is a name, or the URL that leads to it directly."""
        return f"postgresql://{USER}@127.0.0.1:{self.port}/{database.rpartition('/')[2]}"

    def start(self):
        log_file = self.folder / "log"
        with log_file.open("wb") as log:
            self.process = subprocess.Popen([self._program, "ini"], stderr=log, **_as_owner(self.folder))
        while "process up" not in log_file.read_text():
            assert self.process.poll() is None, log_file.read_text()
            time.sleep(0.01)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


@cache
def shared_cluster():
    cluster = Cluster()
    atexit.register(cluster.close)
    return cluster


def fresh_database():
    """The URL of a new, empty database. Its server starts on first use, and stops when this process ends."""
    return shared_cluster().fresh_database()


def end_leases(url):
    """Spares a test the wait for a killed replica's lease to run out. The database's clock decides that."""
    shared_cluster().sql("UPDATE replicas SET expires = 0", url)


@contextmanager
def outage(url):
    """Meanwhile, a database from `fresh_database` has no connections and takes none."""
    name, sql = url.rpartition("/")[2], shared_cluster().sql
    sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
    try:
        yield
    finally:
        sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
