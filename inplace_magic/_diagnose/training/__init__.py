"""What learned from what. `record.py` keeps the one record; the rows, the notes and the comparison are read from it."""
