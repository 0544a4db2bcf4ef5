"""Why a request was turned down. A rejected request has changed nothing."""


class Rejected(Exception):
    """`code` is stable, for programs; the message is for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Invalid(Rejected):
    """The request is wrong in itself."""


class NotFound(Rejected):
    """The request names something that does not exist, or not any more."""


class Conflict(Rejected):
    """The present state forbids the request."""


class Full(Rejected):
    """A bounded queue has no room. The same request may succeed later."""


class RowDamaged(Exception):
    """A stored state cannot be read. It must hold up nothing but the commands that need it."""
