"""From a `Draft` to a `System`: the one place where names are looked up and a problem is checked."""
