"""Reads the user's source, for the diagnosis, the fixes and the trials. No other part parses."""
