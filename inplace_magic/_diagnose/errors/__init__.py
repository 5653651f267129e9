"""What the finders of torch's errors are given, and what they share."""
