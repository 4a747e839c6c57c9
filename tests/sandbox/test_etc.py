"""What a jail gets of an /etc that is laid out as Debian's or Fedora's."""

from dsh_a2a.sandbox import etc

NEEDED = (
    *("os-release", "services", "protocols", "maven/m2.conf", "m2.conf", "maven/logging/simplelogger.properties"),
    *("java-17-openjdk/security/java.security", "java/java-21-openjdk/conf/security/java.security", "java/maven.conf"),
    *("ssl/certs/java/cacerts", "pki/java/cacerts", "pki/tls/cert.pem", "crypto-policies/back-ends/java.config"),
    *("ssl/certs/company.pem", "pki/tls/certs/ca-bundle.crt"),
)
SECRET = (
    *("shadow", "passwd", "gitconfig", "pip.conf", "npmrc", "environment", "maven/settings.xml", "ssl/private/key"),
    *("pki/tls/private/key", "java-17-openjdk/management/jmxremote.password", "java/java-21-openjdk/conf/locked"),
    *("ssl/certs/with-key.pem", "pki/tls/certs/server.key", "pki/tls/certs/locked", "ssl/certs/locked/file"),
)


def test_a_jail_gets_what_tools_need_and_nothing_secret(tmp_path, monkeypatch):
    monkeypatch.setattr(etc, "ETC", host := tmp_path / "etc")
    for name in (*NEEDED, *SECRET):
        (host / name).parent.mkdir(parents=True, exist_ok=True)
        (host / name).write_text("the host's" + "-----BEGIN EC PRIVATE KEY-----" * ("with-key" in name))
    for path in host.rglob("*"):
        path.chmod(0o700 if path.name == "locked" else 0o755)
    mounts = etc.mounts(tmp_path, "http://127.0.0.1:18081")

    def seen(name):
        """A later mount covers an earlier one."""
        for mount in reversed(mounts):
            if f"/etc/{name}/".startswith(f"{mount.target}/"):
                return (mount.source / f"/etc/{name}".removeprefix(mount.target).lstrip("/")).read_text()

    assert [name for name in (*NEEDED, *SECRET) if "the host's" in str(seen(name))] == list(NEEDED)
    assert etc.certificate_bundle() == host / "pki/tls/certs/ca-bundle.crt"
    assert "<host>127.0.0.1</host><port>18081</port>" in seen("maven/settings.xml")
