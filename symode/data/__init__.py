"""Tables of observations and of measured inputs.

A table (`tables`) is split into cells (`sheet`; for text, `delimited`). Its columns are matched to the names of the
problem (`columns`, `time_column`), read as `numbers`, and grouped into experiments (`observations`). A table that can
be read in two ways is refused, with the cause and the place.
"""
