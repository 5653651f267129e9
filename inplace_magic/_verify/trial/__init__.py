"""What runs outside the user's process: the worker, and each trial that it starts."""
