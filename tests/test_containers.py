"""The files that run the image. docs/how-to/containers.md says what was run with a container engine."""

import errno
import json
import re
import tomllib

import pyseccomp
import pytest
from ruamel.yaml import YAML

from dsh_a2a.config.settings import Settings
from dsh_a2a.sandbox import seccomp
from tests.dsh.support import needs_jail
from tests.support import postgres
from tests.support.model import CACHE
from tests.support.server import ROOT, Server, answer, token_of

PROFILE = json.loads((ROOT / "deploy/seccomp.json").read_text())
FOR_A_JAIL = {"unshare", "mount", "umount2", "pivot_root", "sethostname"}
FOR_A_SPARE = {"setns", "open_tree", "move_mount", "mount_setattr"}
FOR_MEMORY = {"pidfd_getfd"}


def first_of(name):
    return next(YAML(typ="safe").load_all(ROOT / "deploy" / name))


POD = first_of("kubernetes/deployment.yaml")["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]


def test_the_profile_denies_what_a_jail_is_denied_but_for_what_the_server_needs():
    assert set(PROFILE["syscalls"][0]["names"]) == set(seccomp._DENIED) - FOR_A_JAIL - FOR_A_SPARE - FOR_MEMORY


def test_the_files_follow_the_default_grace_and_the_extras():
    needed = Settings().shutdown_grace_ms // 1000 + 30
    assert first_of("compose.yaml")["services"]["server"]["stop_grace_period"] == f"{needed}s"
    assert POD["terminationGracePeriodSeconds"] == needed + CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    installed = re.search(r"source\[(.*)\]", (ROOT / "Dockerfile").read_text())[1]
    assert set(installed.split(",")) == extras.keys() - {"test", "lint"}


def compile_profile(file):
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for rule in PROFILE["syscalls"]:
        conditions = [
            pyseccomp.Arg(each["index"], getattr(pyseccomp, each["op"].removeprefix("SCMP_CMP_")), each["value"])
            for each in rule.get("args", [])
        ]
        for name in rule["names"]:
            if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) != -1:  # a runtime skips what it does not know
                rules.add_rule(pyseccomp.ERRNO(errno.EPERM), name, *conditions)
    with open(file, "wb") as output:
        rules.export_bpf(output)


@needs_jail
async def test_the_pods_config_serves_from_a_jail_under_the_profile_with_a_read_only_root(tmp_path, unpacked_dsh):
    config = first_of("kubernetes/config.yaml") | {"store": postgres.fresh_database(), "spareRuntimes": 0}
    config |= dict.fromkeys(("adminListen", "metricsListen"), "127.0.0.1:0")
    compile_profile(profile := tmp_path / "profile.bpf")
    wrapper = ["sh", "-c", 'exec "$@" 9<"$0"', profile, "bwrap", "--seccomp", "9", "--die-with-parent"]
    wrapper += ["--unshare-user", "--uid", str(POD["securityContext"]["runAsUser"]), "--cap-drop", "ALL"]
    wrapper += ["--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc"]
    wrapper += ["--bind", tmp_path, tmp_path, "--bind", CACHE, CACHE, "--setenv", "TMPDIR", tmp_path]
    credentials = {"A2A_METRICS_TOKEN": token_of("metrics")}
    async with Server(tmp_path, config, credentials=credentials, wrapper=wrapper, arguments=["--demo"]) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert (await server.http.get(server.url + CONTAINER[probe]["httpGet"]["path"])).status == 200
        assert "1000@a2a" in answer(await server.peer("first").send("run: echo $(id -u)@$(uname -n)"))


@needs_jail
@pytest.mark.thorough
async def test_dsh_is_unpacked_with_nothing_but_its_cache_to_write_to(tmp_path):
    wrapper = ["bwrap", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc"]
    wrapper += ["--unshare-user", "--uid", "1000", "--bind", tmp_path, tmp_path, "--setenv", "TMPDIR", tmp_path]
    config, env = {"agents": {"default": {}}}, {"DSH_A2A_CACHE": str(tmp_path / "cache")}
    async with Server(tmp_path, config, env=env, wrapper=wrapper, arguments=["--demo"]) as server:
        assert "hello" in answer(await server.peer().send("hello"))
