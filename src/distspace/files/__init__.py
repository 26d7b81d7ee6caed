"""Model files, and the tables that the command line reads and writes."""
