"""The text of single formulas, as it stands in files, in overrides and in the arguments of `Problem`."""
