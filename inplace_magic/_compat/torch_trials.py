"""Torch's private names that only the copy and the guard of `--verify` need."""

from __future__ import annotations

# The attribute in which a DataLoader keeps its persistent workers; None until it is iterated.
LOADER_ITERATOR = "_iterator"

# Within `torch`: these write a file in C++. Each has the position and the keyword of its path.
# Not every build has them all.
NATIVE_WRITERS = (
    ("_C._autograd._ProfilerResult.save", 1, "path"),
    ("_C._profiler._add_execution_trace_observer", 0, "output_file_name"),
    ("_C.ScriptModule._save_for_mobile", 1, "filename"),
    ("_C._save_jit_module", 1, "filename"),
    ("_C._save_mobile_module", 1, "filename"),
    ("_C._backport_for_mobile", 1, "filename_output"),
    ("_C._backport_for_mobile_from_buffer", 1, "filename_output"),
    ("_C._CUDAGraph.debug_dump", 1, "debug_path"),
    ("_C._lazy._dump_ir_cache", 0, "filename"),
)
