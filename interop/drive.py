"""Runs in a framework's environment: loads the caller named in the arguments, and has one chat for each line of input.

A line holds the arguments of the caller's `chat`. Its result is one line of output, whatever the framework prints.
"""

import asyncio
import hashlib
import json
import os
import runpy
import sys
import traceback


async def main(results):
    chat = runpy.run_path(sys.argv[1])["chat"]
    while line := await asyncio.to_thread(sys.stdin.readline):
        arguments = json.loads(line)
        if "attachment" in arguments:
            arguments["attachment"] = arguments["attachment"].encode()
        try:
            replies = [
                [text, [hashlib.sha256(file).hexdigest() for file in files]] async for text, files in chat(**arguments)
            ]
            result = {"replies": replies}
        except Exception as error:
            traceback.print_exc()
            result = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(result), file=results, flush=True)


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        asyncio.run(main(output))
