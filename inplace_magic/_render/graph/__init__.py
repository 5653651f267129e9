"""From an autograd graph to a picture: flow -> folding -> views -> diagram -> dot -> layout -> svg."""
