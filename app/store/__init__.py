"""Everything that lasts: the database, the stored files, and copies of both."""
