"""Model files, and the tables that the command line reads and writes.

A table passes through three stages:

    bytes to cells       text, cells, plain, delimited, parquet, workbook, sources
    cells to values      values, numbers, dates, meaning, conventions, usable
    values to a table    reader (learns a schema), batches (follows one)
"""
