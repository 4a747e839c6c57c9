"""Every admin operation, by the module and function that perform it, with its place in the API.

A function takes a `AdminContext`, and its keyword parameters are the request's fields.
"""

from typing import NamedTuple


class Route(NamedTuple):
    method: str
    path: str
    needs_server: bool = True

    @property
    def has_body(self) -> bool:
        return self.method not in ("GET", "DELETE")


ROUTES = {
    "status.get": Route("GET", "/api/status"),
    "status.wait": Route("GET", "/api/changes"),
    "reports.overview": Route("GET", "/api/overview"),
    "reports.usage": Route("GET", "/api/usage"),
    "reports.audit": Route("GET", "/api/audit"),
    "settings.get": Route("GET", "/api/settings", needs_server=False),
    "settings.edit": Route("PATCH", "/api/settings", needs_server=False),
    "settings.set_credential": Route("PUT", "/api/credentials/{name}", needs_server=False),
    "settings.rotate_key": Route("POST", "/api/keys/rotate"),
    "agents.every": Route("GET", "/api/agents", needs_server=False),
    "agents.add": Route("POST", "/api/agents", needs_server=False),
    "agents.edit": Route("PATCH", "/api/agents/{name}", needs_server=False),
    "agents.remove": Route("DELETE", "/api/agents/{name}", needs_server=False),
    "agents.card": Route("GET", "/api/agents/{name}/card"),
    "agents.presets": Route("GET", "/api/presets", needs_server=False),
    "agents.skills": Route("GET", "/api/presets/{name}/skills", needs_server=False),
    "agents.send": Route("POST", "/api/agents/{name}/console"),
    "peers.every": Route("GET", "/api/peers", needs_server=False),
    "peers.add": Route("POST", "/api/peers", needs_server=False),
    "peers.edit": Route("PATCH", "/api/peers/{name}", needs_server=False),
    "peers.rotate": Route("POST", "/api/peers/{name}/rotate", needs_server=False),
    "peers.remove": Route("DELETE", "/api/peers/{name}", needs_server=False),
    "remotes.every": Route("GET", "/api/remotes", needs_server=False),
    "remotes.preview": Route("POST", "/api/remote-preview", needs_server=False),
    "remotes.add": Route("POST", "/api/remotes", needs_server=False),
    "remotes.edit": Route("PATCH", "/api/remotes/{name}", needs_server=False),
    "remotes.refresh": Route("POST", "/api/remotes/{name}/refresh", needs_server=False),
    "remotes.remove": Route("DELETE", "/api/remotes/{name}", needs_server=False),
    "tasks.page": Route("GET", "/api/tasks"),
    "tasks.get": Route("GET", "/api/tasks/{id}"),
    "tasks.cancel": Route("POST", "/api/tasks/{id}/cancel"),
    "tasks.approve": Route("POST", "/api/tasks/{id}/approve"),
    "tasks.deny": Route("POST", "/api/tasks/{id}/deny"),
    "contexts.page": Route("GET", "/api/contexts"),
    "contexts.get": Route("GET", "/api/context"),
    "contexts.cancel": Route("POST", "/api/context/cancel"),
    "contexts.close": Route("POST", "/api/context/close"),
    "sign_in.new_code": Route("POST", "/api/codes"),
}
