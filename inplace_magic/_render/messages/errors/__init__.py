"""One module for each kind of finding that is no overwrite. Each has `message_for(finding)`."""
