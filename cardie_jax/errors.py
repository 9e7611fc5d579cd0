"""The exception for mistakes that a user can put right."""

from collections.abc import Collection


class UserError(ValueError):
    """A bad setting or file. The message is one line that names the cause and the fix."""


def require(condition: object, message: str) -> None:
    """Raises `UserError` with `message` unless `condition` holds."""
    if not condition:
        raise UserError(message)


def require_choice(setting: str, value: str, choices: Collection[str]) -> None:
    """Raises `UserError` unless `value` is one of `choices`."""
    require(value in choices, f"{setting}={value!r} is unknown: use one of {', '.join(choices)}.")
