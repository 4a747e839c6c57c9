"""Model providers, and the prices of models."""

from typing import Literal

from dsh_a2a.config.declaration import Section, setting

from .values import Limit, Money, Positive


class ProviderSettings(Section, frozen=True):
    base_url: str = setting(
        ("Base URL", "基础 URL"),
        help=("Use the one that the provider's own documentation gives.", "请使用提供方文档给出的地址。"),
        details="Model calls go to this URL. It may have a query, such as Azure's `?api-version=`.",
        kind="url",
        example="http://127.0.0.1:8080/v1",
        wide=True,
    )
    token_env: str = setting(
        ("Name of the key's credential", "密钥的凭据名"),
        default="",
        help=(
            "This names the credential that holds the key. It is never the key itself.",
            "适用于已存在于环境中的密钥。这里填名称，不要填密钥本身。",
        ),
        kind="credential",
        sent_to=("baseUrl",),
        example="MY_SERVICE_KEY",
        wide=True,
    )
    context_window: Positive | None = setting(
        ("Context window, in tokens", "上下文窗口（token）"),
        default=None,
        details="The model's context holds this many tokens. Without it, [the vendor's usual size]"
        "(../how-to/providers.md#the-context-window) is taken.",
    )
    max_tokens: Positive | None = setting(
        ("Longest reply, in tokens", "回复上限（token）"),
        default=None,
        details="One reply may have this many tokens, its thinking included. Without it, the vendor's usual limit is "
        "taken, up to a quarter of the window.",
    )
    images: bool = setting(("Takes images", "支持图片"), default=False, details="With `true`, the model takes images.")
    reasoning_effort: Literal["auto", "none", "minimal", "low", "medium", "high", "xhigh", "max"] = setting(
        ("Reasoning effort", "推理强度"),
        default="auto",
        details="The model is asked to think this hard. With `auto` it is not asked, and does as it does by default.",
        choices={
            "auto": ("The model's default", "模型默认"),
            "none": ("None", "不推理"),
            "minimal": ("Minimal", "最低"),
            "low": ("Low", "低"),
            "medium": ("Medium", "中"),
            "high": ("High", "高"),
            "xhigh": ("Very high", "很高"),
            "max": ("The most", "最高"),
        },
    )
    vendor: Literal[
        "auto", "openai", "azure", "anthropic", "gemini", "openrouter", "qwen", "deepseek", "vllm", "other"
    ] = setting(
        ("Vendor", "厂商"),
        default="auto",
        help=("Name it for vLLM, or behind a proxy of your own.", "使用 vLLM 或自建代理时请指定。"),
        details="This is whose service the endpoint is. `auto` goes by its host.",
        choices={
            "auto": ("By the URL", "根据 URL 判断"),
            "openai": ("OpenAI", "OpenAI"),
            "azure": ("Azure OpenAI", "Azure OpenAI"),
            "anthropic": ("Anthropic", "Anthropic"),
            "gemini": ("Gemini", "Gemini"),
            "openrouter": ("OpenRouter", "OpenRouter"),
            "qwen": ("Alibaba's Qwen", "通义千问"),
            "deepseek": ("DeepSeek", "DeepSeek"),
            "vllm": ("vLLM", "vLLM"),
            "other": ("Another", "其他"),
        },
        advanced=True,
    )
    api: Literal["auto", "openai-completions", "openai-responses", "anthropic-messages"] = setting(
        ("API", "API"),
        default="auto",
        details="This is the API that the endpoint speaks. `auto` means `openai-completions`, unless the URL is "
        "`https://api.anthropic.com` or ends in `/anthropic`, `/messages` or `/responses`.",
        choices={
            "auto": ("By the URL", "根据 URL 判断"),
            "openai-completions": ("OpenAI chat completions", "OpenAI Chat Completions"),
            "openai-responses": ("OpenAI responses", "OpenAI Responses"),
            "anthropic-messages": ("Anthropic messages", "Anthropic Messages"),
        },
        advanced=True,
    )
    api_key_header: str = setting(
        ("Header for the key", "携带密钥的请求头"),
        default="",
        details="The key is sent in this header, in place of the vendor's usual one.",
        kind="header",
        example="X-API-Key",
        advanced=True,
    )
    headers: dict[str, str] = setting(
        ("Other headers", "其他请求头"),
        default={},
        help=("They are stored in the config, so put no secret here.", "它们保存在配置文件中，请勿填写密钥。"),
        details="The host adds these headers to each call.",
        kind="free",
        columns=(("Name", "名称"), ("Value", "值")),
        advanced=True,
    )
    max_retries: Limit = setting(
        ("Retries of a failed call", "调用失败后的重试次数"),
        default=5,
        details="A call that fails for a passing reason is tried again this many times.",
        advanced=True,
    )
    timeout_ms: Positive = setting(
        ("Longest silence", "最长静默时间"),
        default=240_000,
        details="A call is given up when the model has sent nothing for this long, and is then tried once more.",
        unit="ms",
        advanced=True,
    )


class PriceSettings(Section, frozen=True, kw_only=True):
    input: Money = setting(("Input", "输入"), details="A million tokens of input cost this much.")
    output: Money = setting(("Output", "输出"), details="A million tokens of output or reasoning cost this much.")
    cached_input: Money | None = setting(
        ("Cached input", "缓存命中的输入"),
        default=None,
        help=("If this is not set, it is the price of input.", "未设置时按输入价格计算。"),
        details="A million tokens of input that the provider reads from its cache cost this much.",
    )
    cache_write: Money | None = setting(
        ("Input written to the cache", "写入缓存的输入"),
        default=None,
        help=("If this is not set, it is 1.25 times the price of input.", "未设置时按输入价格的 1.25 倍计算。"),
        details="A million tokens of input that the provider writes to its cache cost this much.",
    )
