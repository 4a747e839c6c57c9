"""What the audit trail is told of an edit."""

import json

import pytest

from dsh_a2a.admin.audit_spool import summary
from dsh_a2a.config import credentials
from dsh_a2a.config.edit import differences, entries

SECRET = "plainwordsthatareasecret"
CONFIG = f"""
peers: {{alice: {{tokenEnv: A2A_PEER_ALICE}}}}
prices: {{m.1: {{input: 0.5, output: 1}}}}
remotes: {{r: {{url: "https://old.example.com/{SECRET}"}}}}
agents:
  a: {{trustedPeers: [alice], rateLimitPerMinute: 10, instructions: {SECRET}}}
"""


@pytest.fixture
def changed(home):
    def changed(edit, *arguments, **options):
        with differences.collecting(found := []):
            edit(home, *arguments, **options)
        assert SECRET not in json.dumps(found)
        return {"/".join(each.pop("path")): each for each in found}

    home.root.mkdir(parents=True, exist_ok=True)
    home.config_file.write_text(CONFIG)
    credentials.store(home, {"A2A_PEER_ALICE": SECRET})
    return changed


def test_values_are_given_from_and_to_with_defaults_filled_in(changed):
    edit = {"rateLimitPerMinute": None, "enabled": True, "isolation": {"sandbox": "none"}, "model": "m.1"}
    assert changed(entries.edit_agent, "a", edit) == {
        "agents/a/rateLimitPerMinute": {"from": 10, "to": 600},
        "agents/a/isolation/sandbox": {"from": "auto", "to": "none"},
        "agents/a/model": {"from": "deepseek-flash", "to": "m.1"},
    }
    assert changed(entries.edit_settings, {"prices": {"m.1": {"input": 0.25, "output": 1.0}}}) == {
        "prices/m.1/input": {"from": 0.5, "to": 0.25}
    }
    assert changed(entries.remove_peer, "alice") == {
        "peers/alice/tokenEnv": {"from": "A2A_PEER_ALICE"},
        "agents/a/trustedPeers": {"from": ["alice"], "to": []},
    }


def test_what_could_be_a_secret_is_left_out(changed):
    edit = {"instructions": "Be brief.", "isolation": {"env": {"KEY": "k"}}, "card": {"description": f"Use {SECRET}."}}
    assert list(changed(entries.edit_agent, "a", edit).values()) == [{"hidden": True}] * 3
    for url, shown in (
        (
            "https://new.example.com:8443?key=k",
            {"from": "https://old.example.com/…", "to": "https://new.example.com:8443/…"},
        ),
        ("https://new.example.com:8443/another", {"hidden": True}),
        ("https://new.example.com/path@secret", {"hidden": True}),
    ):
        assert changed(entries.edit_entry, "remotes", "r", {"url": url}) == {"remotes/r/url": shown}


def test_the_summary_of_a_request_has_no_value_of_a_variable_or_header():
    edit = {"isolation": {"sandbox": "none", "env": {"PIN": 1234, "write": SECRET}}, "headers": {"X-Key": 5678}}
    hidden = dict.fromkeys(["isolation.env.PIN", "isolation.env.write", "headers.X-Key"], "(changed)")
    assert summary(edit) == {"isolation.sandbox": "none"} | hidden


def test_a_revocation_in_a_broken_file_is_still_told(home, changed):
    home.config_file.write_text(CONFIG.replace("tokenEnv:", f"budget: {SECRET}, enabled: [], tokenEnv:") + "]broken")
    assert changed(entries.edit_peer, "alice", {"enabled": False}) == {"peers/alice/enabled": {"hidden": True}}
