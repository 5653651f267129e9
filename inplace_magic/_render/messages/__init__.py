"""The English of a report. Only the short labels of buttons and rows stay beside their markup.

`wording` turns a finding into a `Message`, with the help of `overwrites`, `related_errors`, `advice` and `remedies`.
`notes` does the same for a note, and `summary` sums up a whole check. `captions` has the words in the graph, and
`hints` those of the explorer and the panel around it.
"""
