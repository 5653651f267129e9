"""Chooses the trials, runs them and judges their results."""
