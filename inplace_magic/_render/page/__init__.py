"""The markup of a report: the messages, the explorer around them, and the static form for where scripts cannot run."""
