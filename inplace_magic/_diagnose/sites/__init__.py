"""From recorded call stacks to the user's lines."""
