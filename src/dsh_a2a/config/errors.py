"""The one error of this package. Its message names the key and the fix, and never holds a credential."""


class ConfigError(Exception):
    pass
