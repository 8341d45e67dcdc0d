"""The failures that are reported as a message instead of a traceback."""


class UserError(Exception):
    """A request or an input is at fault. The message names the cause and the cure."""


class Diverged(Exception):
    """Training produced a value that is not finite."""


class BadPicture(UserError):
    """One picture cannot be used. Others in its batch still can."""
