"""The log of writes, by storage. It keeps no tensor alive, and a long loop does not make it grow."""

from __future__ import annotations

from collections import deque

from torch import Tensor, UntypedStorage

from .._compat.torch_private import identity_of, is_in_backward, is_in_custom_forward
from .._util.tensors import Memory, layout_of, memory_of, root_of, version_or_none
from .._util.weak import dropping
from .events import Escapes, History, Operand, Write
from .stacks import program_thread, this_thread

_MOST_REBOUND = 4096
_MOST_STORAGELESS = 32


def warn_running_backwards() -> None:
    """Tell the listeners of each backward that is under way that a save may be changing."""
    for listeners in program_thread().listeners:
        for listener in listeners:
            listener.saves_exposed()


class WriteLog:
    """The history of each storage that has been written to or saved, for as long as the storage lives."""

    def __init__(self) -> None:
        self._histories: dict[int, History] = {}  # by the id of a storage
        self._rebound: dict[int, Escapes] = {}  # by the identity of a tensor, least recently rebound first
        # Aliases of a sparse tensor share no object, so the history of one must outlive it to explain another.
        self._storageless: deque[History] = deque(maxlen=_MOST_STORAGELESS)
        self.last_escape = 0  # no save that was made after this tick can be silently stale
        self.last_risky_escape = 0  # the same, leaving out those to memory that no node had saved

    def histories(self) -> list[History]:
        by_id = {id(history): history for history in (*self._histories.values(), *self._storageless)}
        return list(by_id.values())

    def find(self, memory: Memory) -> History | None:
        return self._histories.get(id(memory))

    def of(self, memory: Memory) -> History:
        """The history of some memory, which starts now if it has none."""
        history = self._histories.get(id(memory))
        if history is None:
            key = id(memory)
            history = History(memory, dropping(self._histories, key))
            history.key, history.recent = key, []
            history.series = history.escapes = history.packed_at = history.unguarded = None
            self._histories[key] = history  # last, since an interrupt must not leave half of one in the log
            if type(memory) is not UntypedStorage:
                self._storageless.append(history)
        return history

    def operand(self, tensor: Tensor) -> Operand:
        """A record of a tensor as it is now."""
        root = root_of(tensor)
        has_graph = not root.is_leaf
        return Operand(
            history=self.of(memory_of(tensor)),
            version=version_or_none(tensor) or 0,
            layout=layout_of(tensor),
            is_parameter=root.requires_grad and not has_graph,
            has_graph=has_graph,
            identity=identity_of(tensor),
        )

    def add_escape(self, history: History, write: Write) -> None:
        """Log a write that torch's version check may not notice."""
        if history.escapes is None:
            history.escapes = Escapes()
        self._note_escape(write)
        history.escapes.add(write)

    def add_rebinding(self, write: Write, old_memory: Memory, shift: int) -> None:
        """Log `tensor.data = new`, after which the tensor starts `shift` elements later, in other memory.

        Only that one tensor moves, so its past is kept by tensor, not by storage.
        """
        self._note_escape(write)
        escapes = self._rebound.pop(write.owner, None) or Escapes()
        self._rebound[write.owner] = escapes
        if len(self._rebound) > _MOST_REBOUND:
            del self._rebound[next(iter(self._rebound))]

        arrived = escapes.writes[-1].tick if escapes.writes else 0  # when the tensor came to its old memory
        old = self._escapes_of(old_memory)
        left_behind = old.writes if old else []
        for earlier in [*left_behind, write]:
            if earlier.tick > arrived:
                escapes.add(earlier)
        assert write.layout is not None
        escapes.move(write.layout.span, shift)

    def forget_rebindings(self, identity: int) -> None:
        self._rebound.pop(identity, None)

    def rebindings_after(self, tick: int, identity: int) -> list[Write]:
        """The escapes since `tick` that a tensor has met in memory that it has left, and the moves themselves."""
        rebound = self._rebound.get(identity)
        return rebound.after(tick) if rebound else []

    def escapes_after(self, tick: int, memory: Memory, identity: int) -> list[Write]:
        """The escapes since `tick` that a tensor has met: in memory that it has left, then in its present memory."""
        writes = self.rebindings_after(tick, identity)
        if here := self._escapes_of(memory):
            arrived = writes[-1].tick if writes else tick
            writes += here.after(arrived)
        return writes

    def _note_escape(self, write: Write) -> None:
        self.last_escape = max(self.last_escape, write.tick)
        if write.spoils_nothing:
            return
        self.last_risky_escape = max(self.last_risky_escape, write.tick)
        if write.route == "numpy":  # it happened earlier than it was noticed
            return
        if is_in_custom_forward():
            write.custom_call = this_thread.state.custom_forward
        if is_in_backward():
            write.in_backward = True
            warn_running_backwards()

    def _escapes_of(self, memory: Memory) -> Escapes | None:
        history = self.find(memory)
        return history.escapes if history else None
