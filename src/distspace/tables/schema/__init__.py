"""What a table's columns mean. Python and the command line share it, and model files store it.

    any holder to cells     frames, arrow_types, cells
    cells to values         levels (categories); spellings, numbers, dates, quantities, conventions,
                            zones; words (text)
    a whole table           inference (learns a `Schema`), reading (follows one)

Values are float64, of shape (columns, rows): numbers, days since 1970, or codes of levels. The
features of any fitted text columns follow.
"""
