"""The base of every error that is meant for the operator to read."""


class OperatorError(Exception):
    """The message says what is wrong and what to do, and holds no secret. A command prints it and exits with 1."""
