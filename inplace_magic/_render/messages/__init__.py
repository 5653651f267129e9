"""The English of a report. Only the short labels of buttons and rows stay beside their markup.

`wording` makes a `Message` of a finding or a note: from `overwrites`, or from the kind's own module in `errors/` or
`notes/`. `summary` sums up a whole check. `captions` has the words in the graph, and `hints` those around it.
"""
