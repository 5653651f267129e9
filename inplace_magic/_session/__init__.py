"""Finishes a check: its fixes, its trials and its report."""
