"""Every private name of torch and IPython that we rely on. tests/test_compat.py fails by name when one moves."""
