"""The `inplace-magic` command."""
