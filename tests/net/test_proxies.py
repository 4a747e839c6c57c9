import pytest
from yarl import URL

from dsh_a2a.net.proxies import proxy_for


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://agent.example.com", "http://secure.example:3128"),
        ("http://agent.example.com", "http://plain.example"),
        ("https://11.0.0.1", "http://secure.example:3128"),
        ("https://one.example:9900", "http://secure.example:3128"),
        ("https://one.example:8443", None),
        ("https://agent.corp.example", None),
        ("https://10.1.2.3:9900", None),
        *((f"http://{host}:9900", None) for host in ("localhost", "127.0.0.2", "[::1]")),
    ],
)
def test_the_usual_variables_choose_the_proxy(monkeypatch, url, expected):
    monkeypatch.setenv("https_proxy", "secure.example:3128")
    monkeypatch.setenv("http_proxy", "http://plain.example")
    monkeypatch.setenv("no_proxy", ".corp.example, 10.0.0.0/8,one.example:8443")
    assert proxy_for(URL(url)) == expected
