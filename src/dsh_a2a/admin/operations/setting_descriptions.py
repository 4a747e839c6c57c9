"""What each setting is, for the panel to build its forms from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.config.description import SectionDescription, Words, describe

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext


class SettingDescriptions(Reply):
    sections: dict[str, SectionDescription]
    groups: dict[str, Words]


@operation("GET", "/api/settings/description", needs_server=False)
async def get(admin: AdminContext) -> SettingDescriptions:
    description = describe()
    return SettingDescriptions(description.sections, description.groups)
