"""One module for each kind of finding, by the kind's name; the four kinds of overwrite share `overwrite`.

Each has `find(failure)`. It makes a `Finding` of a `FailedForward`, or an `Explanation` of a `FailedBackward`.
A forward error that has a picture gets an `Explanation` too.
"""
