"""Copies what the checked code reads, so that another process can start where it did. It changes nothing."""
