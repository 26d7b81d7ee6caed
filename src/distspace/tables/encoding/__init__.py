"""From a table's values to the columns that `Trees`, `Radial`, `Network` and `Linear` read."""
