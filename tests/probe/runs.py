"""Runs the probe in this process, with all that it can be given."""

from dsh_a2a.probe.run import probe
from dsh_a2a.probe.target import Options
from tests.support.server import token_of

EVERYTHING = {
    "token": token_of("alice"),
    "second_token": token_of("bob"),
    "webhook": "127.0.0.1:0",
    "ask_text": "ask",
    "patience": 30,  # so that a busy machine cannot pass for a proxy that buffers
}


async def run(url, *groups, connections=None, **options):
    return [result async for result in probe(Options(url, groups=list(groups), **EVERYTHING | options), connections)]


def having(results, verdict):
    """The titles of the checks that ended so, and what each said."""
    return {result.check: result.detail for result in results if result.verdict == verdict}
