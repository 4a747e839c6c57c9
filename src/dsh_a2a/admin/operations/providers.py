"""Operations on model providers. A key goes into the credentials file, and no reply."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.config.names import no_such
from dsh_a2a.filters.urls import masked, masked_deeply
from dsh_a2a.i18n import Phrase, cleaned

from .fields import Edited, Expected

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext


class Provider(Reply):
    name: str
    url: str
    api: str
    agents: list[str]
    credentials: dict[str, bool]  # whether its key is set, if it needs one
    settings: dict[str, Any] | None  # None for the built-in one


class Providers(Reply):
    providers: list[Provider]


class ProviderCheck(Reply):
    check: str
    result: str
    detail: str


class ProviderTest(Reply):
    ok: bool
    checks: list[ProviderCheck]
    models: list[str]


@operation("GET", "/api/providers", needs_server=False)
async def every(admin: AdminContext) -> Providers:
    from dsh_a2a.config.settings import DEEPSEEK_PROVIDER
    from dsh_a2a.dsh.model import provider

    snapshot = admin.config.current()
    return Providers(
        [
            Provider(
                name,
                url=masked(settings.base_url if settings else snapshot.model_url),
                api=provider.api_of(settings),
                agents=list(_models_by_agent(admin, name)),
                credentials={key: not provider.missing_key(snapshot, settings)} if key else {},
                settings=masked_deeply(msgspec.to_builtins(settings)) if settings else None,
            )
            for name, settings in ({DEEPSEEK_PROVIDER: None} | snapshot.settings.providers).items()
            for key in [provider.key_name(settings)]
        ]
    )


@operation("POST", "/api/providers", needs_server=False)
async def add(admin: AdminContext, name: str, settings: dict[str, Any], key: str | None = None) -> Reply:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.edit import entries

    await admin.edit(entries.add_entry, "providers", name, settings, token=key)
    await admin.record("provider.add", name=name, settings=summary(settings))
    return Reply()


@operation("PATCH", "/api/providers/{name}", needs_server=False)
async def edit(
    admin: AdminContext,
    name: str,
    settings: dict[str, Any] | None = None,
    key: str | None = None,
    expected: Expected = None,
) -> Edited:
    from dsh_a2a.admin.audit_spool import summary
    from dsh_a2a.config.credentials import MODEL_KEY
    from dsh_a2a.config.edit import entries
    from dsh_a2a.config.settings import DEEPSEEK_PROVIDER

    admin.expect(expected, "providers", name)
    notices = []
    if name != DEEPSEEK_PROVIDER:
        notices = await admin.edit(entries.edit_entry, "providers", name, settings or {}, token=key)
    elif settings or key is None:
        raise AdminError(
            "invalid",
            Phrase("provider.onlyKey", "The built-in provider has only a key. Add a provider for any other setting."),
        )
    else:
        await admin.edit(entries.set_credential, MODEL_KEY, key)
    await admin.record("provider.edit", name=name, settings=summary(settings or {}), newKey=key is not None)
    return Edited(notices)


@operation("DELETE", "/api/providers/{name}", needs_server=False)
async def remove(admin: AdminContext, name: str) -> Edited:
    from dsh_a2a.config.edit import entries

    notices = await admin.edit(entries.remove_provider, name)
    await admin.record("provider.remove", name=name)
    return Edited(notices)


@operation("POST", "/api/providers/{name}/test", needs_server=False)
async def test(admin: AdminContext, name: str, model: str = "") -> ProviderTest:
    """Without `model`, that of the first agent on the provider is tried."""
    from dsh_a2a.config.settings import DEEPSEEK_PROVIDER, AgentSettings
    from dsh_a2a.dsh.model.check import check

    snapshot = admin.config.current()
    if name not in (known := [DEEPSEEK_PROVIDER, *snapshot.settings.providers]):
        raise no_such("provider", name, known, "provider")
    settings = snapshot.settings.providers.get(name)
    model = model or next(iter(_models_by_agent(admin, name).values()), "" if settings else AgentSettings().model)
    findings, models = await check(snapshot, settings, model)
    clean = snapshot.redactor(False).clean
    checks = [ProviderCheck(each.check, each.result, cleaned(cleaned(each.detail, masked), clean)) for each in findings]
    return ProviderTest(all(each.result != "fail" for each in checks), checks, [clean(each) for each in models])


def _models_by_agent(admin: AdminContext, provider: str) -> dict[str, str]:
    agents = admin.settings.agents
    return {name: agent.model for name, agent in agents.items() if agent.provider == provider and agent.uses_dsh}
