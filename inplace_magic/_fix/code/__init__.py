"""The user's source as syntax trees, and changes to its text that keep its formatting."""
