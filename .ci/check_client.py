"""Checks that the client commands need nothing that Windows or macOS lacks. Run it in the repository's root."""

import os
import subprocess
import sys
from importlib.util import find_spec

import grimp

from dsh_a2a.cli import CLIENT_COMMANDS, HIDDEN_COMMANDS

NOT_ON_WINDOWS = {"deepseek_harness_runtime", "pyseccomp", "uvloop", "fcntl", "grp", "pwd", "resource", "termios"}
WHEEL_PLATFORMS = ("x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-apple-darwin")

graph = grimp.build_graph("dsh_a2a", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None)
# Windows makes none of these imports.
graph.remove_import(importer="dsh_a2a.config.files", imported="fcntl")
graph.remove_import(importer="dsh_a2a.cli", imported="dsh_a2a.cli.entry_commands")
graph.remove_import(importer="dsh_a2a.cli.local_files", imported="dsh_a2a.sandbox.workspace")

reached = set()
waiting = {f"dsh_a2a.cli.commands.{name}" for name in (*CLIENT_COMMANDS, *HIDDEN_COMMANDS)}
while waiting:
    reached.add(module := waiting.pop())
    imported = graph.find_modules_directly_imported_by(module)
    if lacking := imported & NOT_ON_WINDOWS:
        sys.exit(f"A client command imports {module}, which needs {', '.join(lacking)}.")
    waiting |= {*imported, module.rpartition(".")[0] or module} - reached

# mypy reports only on the files that it is given. It also reads those that are imported just for their types.
files = sorted(os.path.relpath(find_spec(module).origin) for module in reached if module.startswith("dsh_a2a"))
for platform in ("win32", "darwin"):
    options = ["--strict", "--follow-imports=silent", f"--platform={platform}", f"--cache-dir=.mypy_cache/{platform}"]
    subprocess.run([sys.executable, "-m", "mypy", *options, *files], check=True)

for platform in WHEEL_PLATFORMS:
    options = ["--quiet", "--only-binary=:all:", "--python-version=3.11", f"--python-platform={platform}"]
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", *options],
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    print(f"Every dependency has a wheel for {platform}.")
