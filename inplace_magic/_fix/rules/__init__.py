"""One module for each family of fixes. They read facts and syntax, never live objects."""
