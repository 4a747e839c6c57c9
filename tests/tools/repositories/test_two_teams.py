"""Two teams have failing tests fixed, by real DSH with a git server and a package index that both want passwords."""

import asyncio
import base64
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.dsh.support import descendants, needs_jail, word
from tests.support import git_server, package_index
from tests.support.git_server import GitServer, git
from tests.support.model import KEY, bash, call, hold, script
from tests.support.server import ADMIN_TOKEN, Server, answer, reason, state, token_of

pytestmark = [needs_jail, pytest.mark.skipif(not shutil.which("pip3", path="/usr/bin"), reason="needs python3-pip")]

JOBS = [("alice", "cart"), ("alice", "tax"), ("bob", "stock"), ("bob", "post")]
PRICES = "def of(name): return 3"
PIP = {"PIP_INDEX_URL": "http://pypi.a2a/simple/", "PYTHONPATH": "packages"}
SETUP = "pip3 install -q --disable-pip-version-check --no-compile --target packages prices"

PASSWORDS = [git_server.PASSWORD, package_index.PASSWORD]
SECRETS = [*PASSWORDS, *(base64.b64encode(f"bot:{each}".encode()).decode().rstrip("=") for each in PASSWORDS)]
SECRETS += [KEY, ADMIN_TOKEN, token_of("alice"), token_of("bob")]
DECOY = "a-decoy-that-the-search-must-find"


def search():
    """Lists what holds a secret, in the jail's files, processes and replies. The command itself holds none."""
    pattern = "|".join(f"{re.escape(each[:-1])}[{each[-1]}]" for each in (*SECRETS, DECOY))
    skipped = " -o ".join(f"-path {path}" for path in ("/usr", "/sys", "/proc", "/dev", "/opt/a2a"))
    return f"""curl -sv http://pypi.a2a/simple/ http://pypi.a2a/none >/tmp/replies-$$ 2>&1
        grep -q prices /tmp/replies-$$ || exit
        find / \\( {skipped} \\) -prune -o -type f -print0 2>/dev/null |
        xargs -0 grep -lasE {shlex.quote(pattern)} /proc/[0-9]*/{{environ,cmdline}}; true"""


class WatchedGitServer(GitServer):
    """Notes the command lines of a server's processes while its git is connected."""

    watched, command_lines = None, ""

    async def _serve(self, request):
        if self.watched:
            self.command_lines += repr(descendants(self.watched))
        return await super()._serve(request)


def passing(clone):
    (clone / "prices.py").write_text(PRICES)
    tests = {name: [sys.executable, "-BS", f"test_{name}.py"] for _, name in JOBS}
    return [name for name, argv in tests.items() if not subprocess.run(argv, cwd=clone, capture_output=True).returncode]


async def test_each_conversation_returns_its_own_fix_and_no_jail_holds_a_secret(tmp_path, model):
    async with WatchedGitServer(tmp_path / "git") as origin, package_index.PackageIndex(tmp_path / "index") as index:
        index.add("prices", PRICES)
        files = {f"{name}.py": "import prices\ndef total(count): return prices.of('x') + count\n" for _, name in JOBS}
        files |= {
            f"test_{name}.py": f"import {name}\nassert {name}.total(4) == 12\nprint('PASS')\n" for _, name in JOBS
        }
        app = origin.create("app", files | {"decoy.txt": DECOY})
        agent = {"repositories": ["app"], "services": ["pypi"], "isolation": {"env": PIP}}
        config = {"repositories": {"app": app.settings | {"setup": SETUP}}, "services": {"pypi": index.settings}}
        config["agents"] = {"default": agent | {"card": {"skills": [{"id": "fix"}]}}}
        credentials = git_server.CREDENTIALS | package_index.CREDENTIALS
        async with Server(tmp_path, config, env=model.env, credentials=credentials) as server:
            origin.watched, gates, tasks = server, [word() for _ in JOBS], []
            for (peer, name), gate in zip(JOBS, gates, strict=True):
                test = f"python3 -B test_{name}.py"
                fix = bash(f"cd app && ! {test} 2>/dev/null && sed -i 's/+/*/' {name}.py")
                check = {"command": f"cd app && {test} && {search()}", "description": "Check"}
                tasks.append(await server.peer(peer).start(script(fix, call("bash", check, text=[hold(gate)]))))
            # No task ends until all four have made their change.
            for gate in gates:
                await model.reached(gate)
            for gate in gates:
                model.release(gate)
            waits = [server.peer(peer).wait(task) for (peer, _), task in zip(JOBS, tasks, strict=True)]
            tasks = await asyncio.gather(*waits)

        for (_, name), task in zip(JOBS, tasks, strict=True):
            assert state(task) == "COMPLETED", reason(task)
            result, *found = answer(task).split()
            assert result == "PASS" and [path.rpartition("/")[2] for path in found] == ["decoy.txt"] * 2, found
            [patch] = [each for each in task["artifacts"] if each["name"] == "app.patch"]
            git(tmp_path, "clone", app.path, clone := tmp_path / name)
            git(clone, "apply", stdin=base64.b64decode(patch["parts"][0]["raw"]))
            assert git(clone, "status", "--short") == f"M {name}.py" and passing(clone) == [name]

    assert "fetch" in origin.command_lines
    kept = [path for path in server.home.rglob("*") if path.is_file() and path.name != ".credentials.yaml"]
    texts = {path: path.read_text("latin-1") for path in (*kept, server.log_file)}
    texts |= {"arguments": origin.command_lines, "model": "".join(each.text for each in model.calls(""))}
    assert [where for where, text in texts.items() if any(secret in text for secret in SECRETS)] == []
