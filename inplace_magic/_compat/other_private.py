"""The private names of libraries that the user's code may have loaded. Importing this imports none of them."""

# The base class of h5py's files, groups and datasets.
HDF5_OBJECT_CLASS = "h5py._hl.base.HLObject"
# The package in which pytest's own objects are defined.
PYTEST_PACKAGE = "_pytest"
