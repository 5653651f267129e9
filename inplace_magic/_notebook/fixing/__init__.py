"""`%autograd_fix`: gives a report's fix to the objects that exist already, so that no model is built again."""
