"""The address that the audit trail has for a caller. `test_jwt.py` has it behind a real proxy."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_a2a.config.settings import Settings
from dsh_a2a.server.auth.caller_address import caller_address

SETTINGS = Settings(trusted_proxies=["10.0.1.0/24", "::1"])


@pytest.mark.parametrize(
    ("connected", "forwarded_for", "expected"),
    [
        ("10.0.1.5", "192.0.2.7", "192.0.2.7"),
        ("10.0.1.5", "198.51.100.1, 192.0.2.7, 10.0.1.9", "192.0.2.7"),
        ("10.0.1.5", "10.0.1.8,10.0.1.9", "10.0.1.8"),
        ("10.0.1.5", "192.0.2.7:51234", "192.0.2.7"),
        ("::1", "[2001:DB8::7]:51234", "2001:db8::7"),
        ("::ffff:10.0.1.5", "2001:db8::7", "2001:db8::7"),
        ("10.0.1.5", "", "10.0.1.5"),
        ("10.0.1.5", "192.0.2.7, unknown", "10.0.1.5"),
        ("10.0.1.5", "fe80::1%any-text", "10.0.1.5"),
        ("10.0.2.5", "192.0.2.7", "10.0.2.5"),
        ("", "192.0.2.7", ""),
    ],
)
def test_it_is_the_last_address_that_a_trusted_proxy_wrote(connected, forwarded_for, expected):
    assert caller_address(connected, forwarded_for, SETTINGS) == expected


@given(st.lists(st.text(max_size=8) | st.sampled_from(["10.0.1.1", "::1", "198.51.100.1"]), max_size=20))
def test_nothing_that_the_caller_writes_changes_it(entries):
    written = ", ".join(entries)
    assert caller_address("10.0.1.5", f"{written}, 192.0.2.7", SETTINGS) == "192.0.2.7"
    assert caller_address("192.0.2.7", written, SETTINGS) == "192.0.2.7"
    assert caller_address("10.0.1.5", written, Settings()) == "10.0.1.5"
