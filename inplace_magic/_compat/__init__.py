"""Every private name of our libraries that we rely on. tests/test_compat.py fails by name when one moves."""
