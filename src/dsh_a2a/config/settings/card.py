"""What an agent's card says."""

from typing import Any

from dsh_a2a.config.declaration import Group, Section, setting


class SkillSettings(Section, frozen=True):
    id: str = setting(
        ("Skill id", "技能 ID"), details="This names the skill, and no other skill of the agent may have it."
    )
    name: str = setting(("Skill name", "技能名称"), default="", details="This is the skill's name for people to read.")
    description: str = setting(
        ("What it does", "用途"), default="", details="This tells callers what the skill does.", kind="paragraph"
    )
    tags: list[str] = setting(("Tags", "标签"), default=[], details="These are keywords for the skill.")
    examples: list[str] = setting(
        ("Examples", "示例"), default=[], details="These are requests that the skill can handle."
    )
    input_modes: list[str] = setting(
        ("Media types taken", "接受的媒体类型"),
        default=[],
        details="These are the media types that the skill takes.",
        example="text/plain",
    )
    output_modes: list[str] = setting(
        ("Media types returned", "返回的媒体类型"),
        default=[],
        details="These are the media types that the skill returns.",
        example="text/plain",
    )


class OrganizationSettings(Section, frozen=True):
    organization: str = setting(("Organization", "组织"), details="This is the organization's name.", kind="free")
    url: str = setting(("Website", "网站"), details="This is the organization's website.", kind="url")


class ExtensionSettings(Section, frozen=True):
    uri: str = setting(("URI", "URI"), details="This identifies the extension.")
    required: bool = setting(
        ("Callers must ask for it", "调用方必须请求此扩展"),
        default=False,
        details="With `true`, callers must ask for the extension.",
    )
    description: str = setting(
        ("What it does", "用途"),
        default="",
        details="This tells callers how the agent uses the extension.",
        kind="paragraph",
    )
    params: dict[str, Any] = setting(
        ("Parameters", "参数"), default={}, help=("The parameters are a JSON object.", "一个 JSON 对象。")
    )


class CardSettings(Section, frozen=True):
    name: str = setting(
        ("Display name", "显示名称"),
        default="",
        help=(
            "The card shows this name. If it is empty, it shows the agent's.",
            "显示在卡片上。留空则使用智能体名称。",
        ),
    )
    description: str = setting(
        ("Description", "描述"),
        default="",
        help=("Callers read this to decide what to ask for.", "调用方据此判断可以请它做什么。"),
        details="This says what the agent does.",
        kind="paragraph",
    )
    version: str = setting(
        ("Version", "版本"),
        default="1.0.0",
        details="The card shows this version as it is written, so `1.10` needs no quotes.",
        group=Group.CARD,
    )
    public: bool = setting(
        ("Anyone may read the card", "任何人都可读取卡片"),
        default=True,
        help=("If this is off, reading the card takes a peer's token.", "否则需要调用方的令牌。"),
        details="With `true`, anyone may read the card.",
        group=Group.CARD,
    )
    documentation_url: str = setting(
        ("Documentation URL", "文档 URL"),
        default="",
        details="The card links to this page about the agent.",
        kind="url",
        group=Group.CARD,
    )
    icon_url: str = setting(
        ("Icon URL", "图标 URL"),
        default="",
        details="This is the URL of the agent's icon, or a `data:image/` URL.",
        group=Group.CARD,
    )
    input_modes: list[str] = setting(
        ("Media types taken", "接受的媒体类型"),
        default=[],
        help=("If the list is empty, the executor decides.", "留空则由执行器决定。"),
        details="These are the media types that the agent takes. A part of any other type is refused.",
        example="text/plain",
        group=Group.CARD,
    )
    output_modes: list[str] = setting(
        ("Media types returned", "返回的媒体类型"),
        default=[],
        details="These are the media types that the agent returns. If the list is empty, the executor decides.",
        example="text/plain",
        group=Group.CARD,
    )
    provider: OrganizationSettings | None = setting(
        ("Name an organization on the card", "在卡片上注明所属组织"),
        default=None,
        details="This names the organization that runs the agent.",
        group=Group.CARD,
    )
    skills: list[SkillSettings] = setting(
        ("Declared skills", "声明的技能"),
        default=[],
        help=("If you declare none, the skills come from the preset.", "未声明时，技能从预设派生。"),
        details="The card lists these skills, or one named `chat` if the agent has none at all.",
    )
    extended_skills: list[SkillSettings] = setting(
        ("Skills shown only to peers", "仅向调用方展示的技能"),
        default=[],
        details="Only the extended card, which takes a token, shows these skills.",
        group=Group.CARD,
    )
    extensions: list[ExtensionSettings] = setting(
        ("Extensions", "扩展"), default=[], details="The card lists these A2A extensions.", group=Group.CARD
    )
