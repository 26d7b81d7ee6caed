"""Tables with text, many-valued categories, dates and exposure."""
