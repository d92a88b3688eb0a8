"""Plots. Matplotlib is used without pyplot, so no backend is chosen and no figure is left open.

Each file imports only from the lines below its own:

    solution, sweep      the two ways in
    fit, curves          what is drawn for a fit, and for any other solution
    page, members        a solution's figure with its panels; many curves in one panel
    evidence             the small panels: error, drift, loss, phase portrait
    timeline             the axis of time
    style, formats       labels and scales; files

Only `formats` can be imported without Matplotlib.
"""
