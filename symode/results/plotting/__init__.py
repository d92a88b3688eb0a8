"""Plots. Matplotlib is used without pyplot, so no backend is chosen and no figure is left open.

Each file imports only from the lines below its own:

    solution, sweep      the ways in, with `corner` for the unknowns of a fit
    fit, curves          what is drawn for a fit, and for any other solution
    page, planes, maps   a solution's figure with its panels; one quantity against another; colour maps
    layout, members      which panels a solution gets; many curves in one panel
    traces               the values of what is drawn
    evidence             the small panels: error, drift, loss, phase portrait
    timeline             the axis of time
    style, formats       labels and scales; files

Only `formats` can be imported without Matplotlib.
"""
