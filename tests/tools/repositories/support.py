import json

from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from tests.support.git_server import PASSWORD


def configured(folder, repository, token=PASSWORD):
    (home := Home.locate(folder / "home")).root.mkdir(exist_ok=True)
    home.config_file.write_text(json.dumps({"repositories": {"app": repository}}))
    home.credentials_file.touch(0o600)
    home.credentials_file.write_text(json.dumps({"version": 1, "refs": {"GIT_TOKEN": token}}))
    return Config(home)
