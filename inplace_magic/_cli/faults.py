"""The command's own ways of failing."""

import signal

# Exit statuses.
USAGE_FAULT = 2
INTERRUPTED = 128 + signal.SIGINT


class UsageFault(Exception):
    """The command cannot do as it was asked. Its text is one line that names the cause."""
