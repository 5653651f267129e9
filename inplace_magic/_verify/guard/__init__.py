"""Keeps a trial from changing anything outside its own folder. It guards against accidents, not hostile code.

Nothing here can be undone, so it is only ever installed in a trial's own process.
"""
