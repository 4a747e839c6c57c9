"""Runs a `dsh-a2a` command with new values for some of the product's constants, which are given by their dotted names.

python -m tests.support.with_timings JSON ARGUMENT...
"""

import importlib
import json
import sys


def run(timings, arguments):
    for name, value in timings.items():
        module, _, constant = name.rpartition(".")
        constants = vars(importlib.import_module(module))
        assert constant in constants, f"{name} does not exist"
        constants[constant] = value
    sys.argv[1:] = arguments
    importlib.import_module("dsh_a2a.__main__")


if __name__ == "__main__":
    run(json.loads(sys.argv[1]), sys.argv[2:])
