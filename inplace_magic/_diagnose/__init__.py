"""Reads a backward's graph beside the recording, and turns what it finds into plain facts."""
