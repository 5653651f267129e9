"""The English of a report. Only the short labels of buttons and rows stay beside their markup.

`wording` is the way in. It turns a finding into a `Message`, with the help of `overwrites`, `related_errors` and
`advice`. `captions` has the words in the graph, and `hints` those of the explorer and the panel around it.
"""
