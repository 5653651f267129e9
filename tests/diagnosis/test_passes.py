"""A report's "pass 3" is the third pass of the user's loop, or it is not said."""

import pytest

from inplace_magic import last_report

SETUP = "w = torch.ones(3, requires_grad=True)\nopt = torch.optim.SGD([w], lr=0.1)"

# Each with the passes of the save, the write and the backward.
KNOWN = {
    "a line that is skipped in some passes": (
        """
        for n in range(1, 10):
            y = w * 1
            if n % 2:
                y = y.exp()
            if n == 5:
                y += 1
            y.sum().backward()
        """,
        [5, 5, 5],
    ),
    "a line that makes no node in some passes": (
        """
        for n in range(1, 10):
            with torch.set_grad_enabled(n > 2):
                y = w.exp()
            y += n
            loss = y.sum() if n == 4 else w.sum()
            loss.backward()
        """,
        [4, 4, 4],
    ),
    "a step in the pass before": (
        """
        loss = 0
        for n in range(1, 10):
            loss = loss + (w * w).sum()
            loss.backward(retain_graph=True)
            opt.step()
        """,
        [1, 1, 2],
    ),
    "an inner loop, and helpers": (
        """
        def update(loss):
            loss.backward()
        def train():
            n = 0
            while True:
                n, y = n + 1, w
                for _ in range(4):
                    y = y.tanh()
                if n == 3:
                    y *= 2
                update(y.sum())
        train()
        """,
        [3, 3, 3],
    ),
}

FAULT = "y = w.exp(); y.add_(1) if n == 3 else 0"
UNKNOWN = {
    "continue": f"for n in range(9):\n    if n == 1: continue\n    {FAULT}\n    y.sum().backward()",
    "condition": f"for n in range(9):\n    {FAULT}\n    if n % 2:\n        y.sum().backward()",
    "two loops": f"for first in (0, 2):\n    for n in (first, first + 1):\n        {FAULT}\n        y.sum().backward()",
    "comprehension": f"def f(ns):\n    for n in ns:\n        {FAULT}\n        y.sum().backward()\n"
    "[f(ns) for ns in ((0, 1), (2, 3))]",
    "early return": f"def f(n):\n    if n == 1: return\n    {FAULT}\n    y.sum().backward()\nfor n in range(9): f(n)",
}


def passes(finding):
    return [finding[role]["site"]["loop_pass"] for role in ("consumer", "mutation", "backward")]


@pytest.mark.parametrize("name", KNOWN)
def test_passes_count_as_the_loop_does(findings_of, name):
    cell, expected = KNOWN[name]
    (finding,) = findings_of(cell, SETUP, flags="")
    assert passes(finding) == expected
    assert f"pass {expected[-1]} of the loop on line" in str(last_report())


@pytest.mark.parametrize("name", UNKNOWN)
def test_no_pass_is_named_where_nothing_counts_them(findings_of, name):
    (finding,) = findings_of(UNKNOWN[name], SETUP, flags="")
    assert passes(finding) == [None] * 3
    assert "recorded runs" in str(last_report())
