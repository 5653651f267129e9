"""What several rules need to know about a finding."""
