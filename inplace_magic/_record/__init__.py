"""Watches a run without changing it: where each node was made, and what wrote to which memory."""
