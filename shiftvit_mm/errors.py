"""The error that commands show without a traceback."""


class UserError(ValueError):
    """Something the user can put right. The message gives the cause and the cure."""
