"""A report's "iteration 3" is the third iteration of the user's loop, or it is not said."""

import re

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
    "break from an inner loop": "for first in (0, 2):\n    for n in (first, first + 1):\n        if n == 1: break\n"
    f"        {FAULT}\n        y.sum().backward()",
    "error in an inner loop": "for first in (0, 2):\n    try:\n        for n in (first, first + 1):\n"
    f"            1 / (n - 1); {FAULT}\n            y.sum().backward()\n    except ZeroDivisionError: pass",
    "comprehension": f"def f(ns):\n    for n in ns:\n        {FAULT}\n        y.sum().backward()\n"
    "[f(ns) for ns in ((0, 1), (2, 3))]",
    "early return": f"def f(n):\n    if n == 1: return\n    {FAULT}\n    y.sum().backward()\nfor n in range(9): f(n)",
}


def passes(finding):
    return [finding[role]["site"]["loop_pass"] for role in ("consumer", "mutation", "backward")]


@pytest.mark.parametrize("name", KNOWN)
def test_passes_count_as_the_loop_does(findings_of, name):
    cell, expected = KNOWN[name]
    (finding,) = findings_of(cell, SETUP)
    assert passes(finding) == expected
    assert f"iteration {expected[-1]} of the loop on line" in str(last_report())


@pytest.mark.parametrize("name", UNKNOWN)
def test_no_pass_is_named_where_nothing_counts_them(findings_of, name):
    (finding,) = findings_of(UNKNOWN[name], SETUP)
    assert passes(finding) == [None] * 3
    assert "recorded runs" in str(last_report())


# Each with the headings of the save, the write and the backward.
NESTED = {
    "epochs around batches": (
        """
        for epoch in range(2):
            for i in range(4):
                y = w.exp()
                if (epoch, i) == (1, 2):
                    y *= 2
                y.sum().backward()
                opt.step()
        """,
        ["epoch=1, i=2 · iteration 7 overall of the loop on line 3"] * 3,
    ),
    "epochs of different lengths, in a function": (
        """
        def train(batches):
            for number, batch in enumerate(batches, 1):
                y = (w * batch).exp()
                if number == 3:
                    y *= 2
                y.sum().backward()
        for epoch in range(1, 5):
            train(torch.ones(epoch, 3))
        """,
        ["epoch=3, number=3 · iteration 6 overall of the loop on line 3"] * 3,
    ),
    "a save in the epoch before": (
        """
        loss = 0
        for epoch in range(2):
            for i in range(2):
                loss = loss + ((w * w).sum() if (epoch, i) == (0, 1) else w.sum())
                loss.backward(retain_graph=True)
                opt.step()
        """,
        [
            *["iteration 2 overall of the loop on line 4"] * 2,
            "epoch=1, i=0 · iteration 3 overall of the loop on line 4",
        ],
    ),
    "an index that the body changes": (
        """
        for epoch in range(2):
            for i in range(2):
                i += 10 * epoch
                y = w.exp()
                if i == 10:
                    y *= 2
                y.sum().backward()
        """,
        ["epoch=1 · iteration 3 overall of the loop on line 3"] * 3,
    ),
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_loops_go_by_their_own_variables(findings_of, name):
    cell, expected = NESTED[name]
    findings_of(cell, SETUP)
    text = " ".join(str(last_report()).split())
    assert re.findall(r"· ((?:\w+=[^·]*· )?iteration \d+ overall of the loop on line \d+)", text) == expected


@pytest.mark.parametrize("depth", [40, 250])
def test_deep_recursions_from_two_lines_are_counted_apart(findings_of, depth):
    cell = f"""
        def down(y, depth):
            return down(y.sin(), depth - 1) if depth else y.exp()
        results = []
        for _ in range(3):
            down(w, {depth})
            results.append(down(w, {depth}))
        results[1] *= 2
        results[1].sum().backward()
        """
    (finding,) = findings_of(cell, SETUP)
    site = finding["consumer"]["site"]
    assert (site["visit"], site["visits"]) == (2, 3)
    assert site["callers"][-1]["code"].startswith("results.append")
