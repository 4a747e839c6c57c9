"""Each cause of a jail's failure is named, with its fix, and no other is."""

import os
import platform
import re
import shlex
import subprocess
import sys

import pytest

from dsh_a2a.sandbox import diagnosis
from tests.dsh.support import needs_jail

CAUSES = ("sysctl", "seccomp filter", "masked", "AppArmor profile", "AppArmor restricts", "not installed")
# As Docker's default profile does.
FILTER = """
import pyseccomp as s
rules = s.SyscallFilter(s.ALLOW)
rules.add_rule(s.ERRNO(1), "clone", s.Arg(0, s.MASKED_EQ, 0x10000000, 0x10000000))
for name in ("unshare", "mount", "pivot_root"):
    rules.add_rule(s.ERRNO(1), name)
rules.load()
"""
OTHER_FILTER = "import pyseccomp as s; s.SyscallFilter(s.ALLOW).load()"
MASKED = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--ro-bind", "/dev/null", "/proc/interrupts"]
ONLY_PIDS = ["unshare", "-rmpf", "sh", "-ec", 'mount -t proc -o subset=pid proc /proc; INVOCATION_ID=1 "$@"', "sh"]
NO_LIBRARY = "import ctypes.util as u; find = u.find_library; u.find_library = lambda n: None if n != 'c' else find(n)"

NO_NAMESPACE = "bwrap: No permissions to create new namespace"
NO_LOOPBACK = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"
LABEL = "proc/self/attr/apparmor/current"
UBUNTU = {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n", LABEL: "unconfined\n"}
CONTAINER = {
    "proc/self/status": "Name:\tpython\nSeccomp:\t2\n",
    "proc/self/mountinfo": "9 8 0:5 /null /proc/kcore rw - tmpfs tmpfs rw\n",
    LABEL: "docker-default (enforce)\n",
}


def named(reason):
    return [cause for cause in CAUSES if cause in reason]


def limited(kind, count=0):
    """Each user namespace has limits of its own, so the machine's stay as they are."""
    return [
        "unshare",
        "--map-root-user",
        "sh",
        "-ec",
        f'echo {count} >/proc/sys/user/max_{kind}_namespaces; "$@"',
        "sh",
    ]


@needs_jail
@pytest.mark.parametrize(
    ("wrapper", "first", "causes", "fix"),
    [
        (limited("user"), "", ["sysctl"], "printf '%s\\n' user.max_user_namespaces=15000 | sudo tee"),
        (limited("net"), "", ["sysctl"], "printf '%s\\n' user.max_net_namespaces=15000 | sudo tee"),
        (limited("user", 1), "", ["sysctl"], "user.max_user_namespaces=15000"),
        ([], FILTER, ["seccomp filter"], "`--security-opt seccomp=deploy/seccomp.json`"),
        (MASKED, OTHER_FILTER, ["masked"], "`--security-opt systempaths=unconfined`"),
        (MASKED, FILTER, ["seccomp filter", "masked"], "seccomp.json --security-opt systempaths=unconfined`"),
        (ONLY_PIDS, "", ["masked"], "ProtectHostname=, ProcSubset=."),
        ([], NO_LIBRARY, ["not installed"], "libseccomp is not installed. Run `sudo "),
    ],
    ids=["user", "net", "used up", "seccomp", "proc", "container", "subset", "library"],
)
def test_a_real_cause_is_named_with_its_fix(wrapper, first, causes, fix):
    code = f"{first}\nfrom dsh_a2a.sandbox.bubblewrap import probe\nprint(probe().reason)"
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    reason = subprocess.check_output([*wrapper, sys.executable, "-c", code], env=env, text=True)
    assert named(reason) == causes and fix in reason, reason


@pytest.fixture
def explain(tmp_path, monkeypatch):
    """For what only another kernel does. The files and errors are those that its users report."""

    def explain(files, said, program="/usr/bin/bwrap", **env):
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        monkeypatch.setattr(diagnosis, "ROOT", tmp_path)
        monkeypatch.setattr(os, "environ", env)
        return diagnosis.failure(program, said)

    return explain


@pytest.mark.parametrize("said", [NO_LOOPBACK, "bwrap: setting up uid map: Permission denied"])
def test_ubuntu_is_told_to_load_the_profile_that_is_shipped(explain, said):
    reason = explain(UBUNTU | {"proc/self/status": "Seccomp:\t2\n"}, said, INVOCATION_ID="1")
    assert named(reason) == ["AppArmor restricts"]
    [command] = re.findall("`(.*?)`", reason)
    installed = "/etc/apparmor.d/dsh-a2a"
    install = ["sudo", "install", "-m", "644", str(diagnosis.PROFILE), installed]
    assert shlex.split(command) == [*install, "&&", "sudo", "apparmor_parser", "-r", installed]
    assert "put /opt/bin/bwrap in its place" in explain({}, said, "/opt/bin/bwrap")


def test_the_profile_allows_user_namespaces_under_the_names_that_the_advice_uses(explain):
    """Debian 12's AppArmor is too old to parse it. After a change to these words, load it with AppArmor 4."""
    program = re.search(r"That profile is for (\S*),", explain(UBUNTU, NO_LOOPBACK, "/opt/bwrap"))[1]
    name = re.search("apparmor=(.*)`", explain({".dockerenv": ""}, NO_LOOPBACK))[1]
    words = " ".join(re.sub("#.*", "", diagnosis.PROFILE.read_text()).split())
    assert words == f"abi <abi/4.0>, profile {name} {program} flags=(unconfined) {{ userns, }}"


@pytest.mark.parametrize(
    ("files", "env", "fix"),
    [
        ({".dockerenv": ""}, {}, "systempaths=unconfined --security-opt apparmor=unconfined`"),
        ({"run/.containerenv": ""}, {}, "seccomp.json --security-opt unmask=ALL"),
        ({}, {"KUBERNETES_SERVICE_HOST": "a"}, "procMount: Unmasked, appArmorProfile: {type: Unconfined}}`"),
        ({}, {"INVOCATION_ID": "1"}, "RestrictAddressFamilies=, ProtectHostname=, ProtectKernelTunables="),
    ],
)
def test_all_of_a_containers_restrictions_are_named_at_once_in_its_own_terms(explain, files, env, fix):
    reason = explain(CONTAINER | files, NO_NAMESPACE, **env)
    assert named(reason) == ["seccomp filter", "masked", "AppArmor profile"] and fix in reason


@pytest.mark.parametrize(("files", "said"), [(CONTAINER, NO_NAMESPACE), ({}, NO_LOOPBACK)])
def test_a_container_on_ubuntu_needs_the_profile_on_its_host(explain, files, said):
    reason = explain(UBUNTU | files | {".dockerenv": ""}, said)
    assert "on the machine itself, run `sudo install -m 644 src/" in reason and "apparmor=dsh-a2a`" in reason


def test_debians_switch_is_named(explain):
    reason = explain({"proc/sys/kernel/unprivileged_userns_clone": "0\n"}, NO_NAMESPACE)
    assert named(reason) == ["sysctl"] and "kernel.unprivileged_userns_clone=1 | sudo tee" in reason


def test_an_unknown_failure_is_blamed_on_nothing(explain):
    ordinary = {"proc/self/mountinfo": "9 8 0:5 / /proc/sys/fs/binfmt_misc rw - autofs systemd-1 rw\n"}
    reason = explain(UBUNTU | ordinary | {"proc/self/status": "Seccomp:\t2\n"}, "bwrap: execvp bash: No such file")
    assert named(reason) == [] and "execvp bash" in reason


@pytest.mark.parametrize(
    ("release", "name", "command"),
    [
        ({"ID": "ubuntu", "ID_LIKE": "debian"}, "bubblewrap", "apt-get install bubblewrap"),
        ({"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "libseccomp", "dnf install libseccomp"),
        ({"ID": "opensuse-leap", "ID_LIKE": "suse opensuse"}, "libseccomp", "zypper install libseccomp2"),
    ],
)
def test_what_is_missing_is_installed_in_the_systems_own_way(monkeypatch, release, name, command):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    assert diagnosis.missing(name) == f"{name} is not installed. Run `sudo {command}`."
