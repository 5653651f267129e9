"""The command's own way of failing."""

USAGE_FAULT = 2  # the exit status


class UsageFault(Exception):
    """The command cannot do as it was asked. Its text is one line that names the cause."""
