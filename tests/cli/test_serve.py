import re

import pytest

from tests.support.server import Server


async def test_a_later_demo_shows_a_call_to_try_and_names_a_misspelt_preset(tmp_path):
    agents = {"default": {"executor": "echo"}, "typo": {"preset": "standrd"}}
    async with Server(tmp_path, {"agents": agents}, arguments=["--demo"]) as server:
        assert f"curl -s {server.url}/a2a/default/ -H 'Authorization: Bearer TOKEN'" in server.output
        assert "agents.typo.preset: There is no preset 'standrd'" in server.log


AS_SYSTEMD_DOES = ["sh", "-c", 'JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/1) exec "$@"', "sh"]


@pytest.mark.parametrize(("wrapper", "options"), [(AS_SYSTEMD_DOES, []), ([], ["--hide-token"])])
async def test_a_first_start_keeps_the_token_out_of_a_log(tmp_path, wrapper, options):
    async with Server(tmp_path, wrapper=wrapper, arguments=["--demo", *options]) as server:
        token = re.search(r"A2A_PEER_FIRST: (\S+)", (server.home / ".credentials.yaml").read_text())[1]
        assert token.strip('"') not in server.output + server.log
        assert "dsh-a2a peer rotate first" in server.output
