"""Why a fix could not be verified. Each is a clause that follows "Not verified:", and a saved report holds it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal

Skippable = Literal["command", "request"]

_SKIPPED: dict[Skippable, str] = {"command": "the command", "request": "the request to"}
_LONGEST_MESSAGE = 80  # characters
_LONGEST_COMMAND = 40

DID_NOT_RECUR = "the problem did not come back when the code ran again"
NEXT_PROBLEM_STOPS = "this problem is gone, but the next one in this report then stops the code"
OVERLAPS_EARLIER_FIX = "this fix edits the same lines as the fix above. Apply that fix, and check again"
TRIAL_HUNG = "a test run hung beyond its time limit"
INTERRUPTED = "the test runs were interrupted"
NOT_FINISHED = "the test run has not finished yet"
NOTHING_TO_CURE = "the check found no problem without the patch, so there is nothing to fix"
NO_SOURCE = "the source of the checked code was not found"
NOT_TRIED = "this fix was skipped to save time, because another fix is verified"
UNREADABLE_SOURCE = "the source of the checked code could not be read"
NO_BLOCK = "the `with check()` block was not found in the source"
BLOCK_YIELDS = "the `with check()` block yields, so it cannot run by itself"
WORKER_CRASHED = "the process for the test runs crashed"
TRIAL_CRASHED = "the test run crashed"
NO_SEAL = "on this system, a test run could change your files. To accept that risk, add `--allow-unsealed`"
IN_WORKER = "`--verify` cannot run a worker process again"

# The subject of these is a line of the user's, as in `at_line`.
NO_THREAD = "waits for another thread, and a test run lacks the threads that were started before the check"
OUT_OF_MEMORY = "needs more memory than is free for a test run"
OUT_OF_DISK = "needs more disk than is free for a test run"
READS_INPUT = "reads input"
OPENS_CONNECTION = "opens a network connection"
NEEDS_NETWORK = "needs an answer from the network"
STARTS_PROGRAM = "starts another program"
WRITES_LOG = "writes to the system's log"
SIGNALS_PROCESS = "signals another process"
SHARES_MEMORY = "uses named shared memory"
JOINS_GROUP = "joins a process group"
REACHES_OUT = "could change something outside the test run"
READS_CLOSED_HDF5 = "reads an HDF5 file that is closed"


def at_line(where: str | None, line: int, action: str) -> str:
    """As in "line 7 of Cell In[2] reads input"."""
    return f"the code {action}" if where is None else f"line {line} of {where} {action}"


def trial_stopped(event: str, is_past_failure: bool) -> str:
    return f"this problem is gone, but then {event}" if is_past_failure else f"in a test run, {event}"


def next_layer_fails(layer: str | None) -> str:
    return f"this layer is fixed, but `{layer}` then makes the same mistake"


def edit_ran_earlier(where: str, line: int) -> str:
    return f"the edit is to line {line} of {where}, which ran before the check"


def too_many_trials(most: int) -> str:
    return f"the limit of {most} test runs was reached"


def out_of_time(seconds: float) -> str:
    return f"the test runs reached their time limit of {seconds:,.0f} s"


def no_room(device: str, needed: int, free: int) -> str:
    memory = "memory" if device == "cpu" else f"the memory of {device}"
    return (
        f"a test run would take {_size(needed)} of {memory}, and {_size(free)} is free. "
        "Check again with a smaller batch"
    )


def could_not_copy(error: BaseException) -> str:
    return f"the variables could not be copied ({type(error).__name__}: {error})"


def could_not_run(error: BaseException) -> str:
    return f"the test runs could not start ({error})"


def failed_in_trial(fault: str) -> str:
    return f"inplace_magic failed in a test run ({fault})"


def too_slow_to_copy(variable: str, seconds: float) -> str:
    return f"`{variable}` is too slow to copy: the copy may take {seconds:.0f} s"


def too_large_to_copy(variable: str) -> str:
    return f"`{variable}` is too large to copy"


def no_room_for_copy(variable: str, size: int, room: int, device: str | None = None) -> str:
    where = f"on {device}" if device else "in memory and on disk"
    need = f"the copy would take {_size(size)}, and there is room for {_size(room)} {where}"
    return f"{too_large_to_copy(variable)}: {need}"


def not_copied(label: str) -> str:
    return f"{label} could not be copied"


def not_rebuilt(label: str, error: BaseException) -> str:
    return f"`{label}` could not be rebuilt in a test run ({type(error).__name__})"


def cannot_run_alone(error: SyntaxError) -> str:
    return f"line {error.lineno} cannot run by itself ({error.msg})"


def patch_is_outdated(where: str) -> str:
    return f"{where} has changed since the patch was read"


# The subject of these is a line of the user's too.


def still_running(seconds: float) -> str:
    return f"was still running at a test run's time limit of {seconds:,.0f} s"


def uses_uncopied(variable: str, kind: type) -> str:
    return f"uses `{variable}`, whose {kind.__name__} cannot be copied"


def computes_with_uncopied(variable: str, kind: type) -> str:
    return f"computes with a value from `{variable}`, whose {kind.__name__} cannot be copied"


def reaches_earlier_graph(variable: str) -> str:
    return f"needs gradients through `{variable}`, whose graph was built before the check and cannot be copied"


def uses_earlier_query(variable: str) -> str:
    return f"uses `{variable}`, whose rows from an earlier query cannot be copied"


def uses_earlier_generator(variable: str) -> str:
    return f"uses `{variable}`, whose generator was made before the edit to its code"


def needs_colab(module: str, name: str) -> str:
    return f"computes with a value from `{module}.{name}`, which needs Colab's page"


def needs_secret(key: str) -> str:
    return f"computes with `userdata.get({key!r})`, and a test run does not get your secrets"


def needs_command(command: str) -> str:
    return f"computes with the output of `!{command}`, which a test run skips"


def needs_magic(name: str) -> str:
    return f"computes with the result of `%{name}`, which a test run skips"


def cannot_divert(path: str) -> str:
    return f"changes {os.path.basename(path)} in a way that cannot be redirected to a copy"


def changes_large_file(path: str, size: int) -> str:
    return f"changes {os.path.basename(path)}, whose {_size(size)} are too much to copy"


def raises(error: BaseException, skipped: Sequence[tuple[Skippable, str]]) -> str:
    """The error, with the last thing that the trial has only seemed to do, which may have caused it."""
    words = f"raises {type(error).__name__}"
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
        name = os.path.basename(error.filename)  # its folder may be one of the trial's
        words += f" for `{name}`, which the real run may have moved or removed"
    elif message := _first_line(str(error), _LONGEST_MESSAGE):
        words += f" ({message})"
    if skipped:
        kind, name = skipped[-1]
        words += f", after the test run skipped {_SKIPPED[kind]} `{_first_line(name, _LONGEST_COMMAND)}`"
    return words


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"


def _first_line(text: str, width: int) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= width else line[: width - 3] + "..."
