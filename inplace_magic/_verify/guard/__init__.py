"""Keeps a trial from changing anything outside its own folder. It guards against accidents, not hostile code.

`seal` has the kernel enforce that. `install` adds patches with which ordinary programs still run to their end.
Nothing here can be undone, so it is only ever used in a trial's own processes.
"""
