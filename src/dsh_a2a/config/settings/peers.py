"""Who may call, how each signs in, and what each may spend."""

from dsh_a2a.config.declaration import Section, setting

from .values import Limit, Money


class JwtSettings(Section, frozen=True, kw_only=True):
    issuer: str = setting(("Issuer", "签发方"), details="A JWT must come from this issuer.")
    audience: str = setting(("Audience", "受众"), details="A JWT must be meant for this audience.")
    jwks_url: str = setting(
        ("JWKS URL", "JWKS URL"),
        details="The issuer's keys are fetched from this URL, which must be https or loopback.",
        kind="url",
        wide=True,
    )
    jwks_token_file: str = setting(
        ("Token file for the JWKS URL", "访问 JWKS URL 的令牌文件"),
        default="",
        help=("A Kubernetes API server needs one.", "Kubernetes API 服务器需要此项。"),
        details="This file is read for each fetch of the keys, and what it holds is sent as a bearer token.",
        kind="file",
        wide=True,
    )
    jwks_ca_file: str = setting(
        ("CA file for the JWKS URL", "JWKS URL 的 CA 文件"),
        default="",
        help=("If this is empty, the system's authorities are trusted.", "留空则信任系统的证书颁发机构。"),
        details="This PEM file holds the only certificate authorities that are trusted for `jwksUrl`.",
        kind="file",
        wide=True,
    )
    claim: str = setting(
        ("Claim that names the caller", "标识调用方的声明"),
        default="sub",
        help=(
            "A dot leads to a nested claim, as in realm_access.roles.",
            "嵌套的声明用点号表示，如 realm_access.roles。",
        ),
        details="This claim of a JWT says who the caller is.",
    )
    subject: str = setting(
        ("Its value for this peer", "该调用方对应的取值"), details="This value of the claim means this peer."
    )


class PeerBudgetSettings(Section, frozen=True):
    tokens_per_day: Limit = setting(
        ("Model tokens per day", "每天的 token 预算"),
        default=0,
        help=(
            "It covers all agents, and starts again at midnight UTC. 0 means no limit.",
            "所有智能体合计，UTC 零点重置。0 表示不限。",
        ),
        details="The peer may use this many model tokens a day.",
    )
    cost_per_month: Money = setting(
        ("Cost per month", "每月的费用预算"),
        default=0,
        help=(
            "It covers all agents. With it, the peer cannot use a model that has no price. 0 means no limit.",
            "所有智能体合计。设置后，该调用方不能使用没有价格的模型。0 表示不限。",
        ),
        details="The peer's model calls may [cost](../how-to/costs.md#give-a-peer-a-budget) this much in a calendar "
        "month, in UTC.",
    )

    @property
    def is_set(self) -> bool:
        return bool(self.tokens_per_day or self.cost_per_month)


class PeerSettings(Section, frozen=True):
    token_env: str = setting(
        ("Name of the token's credential", "令牌的凭据名"),
        default="",
        help=("If this is empty, the peer has no token and needs a JWT.", "留空表示没有令牌，此时必须使用 JWT。"),
        details="This names the credential that holds the peer's bearer token.",
        kind="credential",
        wide=True,
    )
    jwt: JwtSettings | None = setting(
        ("It may sign in with a JWT", "允许使用 JWT 登录"),
        default=None,
        details="With this section, the peer may sign in with a JWT.",
    )
    enabled: bool = setting(("Enabled", "启用"), default=True, details="With `false`, the peer cannot sign in.")
    budget: PeerBudgetSettings = setting(("Budget", "预算"), default_factory=PeerBudgetSettings)
