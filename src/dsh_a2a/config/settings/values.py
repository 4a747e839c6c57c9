"""The ranges, names and words that several sections share."""

from typing import Annotated

from msgspec import Meta

Limit = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(gt=0)]
Money = Annotated[float, Meta(ge=0, le=1e9)]

NO_LIMIT = ("0 means no limit.", "0 表示不限。")

DEFAULT_AGENT = "default"
DEEPSEEK_PROVIDER = "deepseek-official"
DSH_EXECUTORS = frozenset({"session", "subagent"})
ANONYMOUS = "-anonymous-"  # the peer of callers without a credential; no configured name can start with a hyphen
