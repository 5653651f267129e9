"""A diagnosis as text, HTML, DOT or a widget. Nothing here imports torch."""
