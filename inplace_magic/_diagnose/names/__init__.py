"""What the user calls a tensor, a layer or an optimizer."""
