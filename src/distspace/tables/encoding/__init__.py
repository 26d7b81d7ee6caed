"""From a table's values to the columns that the table models read."""
