"""Tables in time: folds that hold out later rows, the series, and their trends."""
