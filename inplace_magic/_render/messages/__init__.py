"""All the English of a report."""
