"""Changes to source text: splices, differences and patches."""
