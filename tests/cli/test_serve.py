from tests.support.server import Server


async def test_a_later_demo_shows_a_call_to_try_and_names_a_misspelt_preset(tmp_path):
    agents = {"default": {"executor": "echo"}, "typo": {"preset": "standrd"}}
    async with Server(tmp_path, {"agents": agents}, arguments=["--demo"]) as server:
        assert f"curl -s {server.url}/a2a/default -H 'Authorization: Bearer TOKEN'" in server.output
        assert "agents.typo.preset: There is no preset 'standrd'" in server.log
