"""`--verify`: runs the checked code again with each fix, then puts everything back."""
