import os
import shutil

import pytest

# It knows only the options of bubblewrap 0.6.1 that matter here. CONTRIBUTING.md says how to test with the real one.
OLD_BUBBLEWRAP = """#!/bin/sh
for word; do
  case $word in
    --help) {real} --help | grep -v -e --size -e -userns; exit ;;
    --size | --disable-userns | --assert-userns-disabled) echo "bwrap: Unknown option $word" >&2; exit 1 ;;
  esac
done
exec {real} "$@"
"""


@pytest.fixture(params=["installed", "old"])
def version(request, tmp_path_factory, monkeypatch):
    """Runs a test with each kind of bubblewrap."""
    if request.param == "old":
        program = tmp_path_factory.mktemp("old") / "bwrap"
        program.write_text(OLD_BUBBLEWRAP.format(real=shutil.which("bwrap")))
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
