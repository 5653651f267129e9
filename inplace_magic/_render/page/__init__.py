"""The markup of a report: the story, the explorer around it, and the static form for where scripts cannot run."""
