"""`--verify`: the only part that runs the user's code again.

Before the checked code runs, `copying` saves the variables that it reads. After a finding, each trial loads that copy
in a process of its own (`trial`), where `guard` keeps it from changing anything outside a scratch folder.
"""
