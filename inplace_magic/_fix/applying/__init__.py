"""What it takes for a fix to take effect: in files, in live objects, and in the cells that must run again."""
