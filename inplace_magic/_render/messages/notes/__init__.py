"""One module for each kind of note. Each has `message_for(note)`."""
