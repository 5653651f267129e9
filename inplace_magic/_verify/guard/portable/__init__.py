"""Where there is no supervisor, as on macOS, the overlay is reached by patching Python's file functions."""
