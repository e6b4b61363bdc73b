"""Colours for figures and pages: Okabe and Ito's colour-blind-safe palette."""

COLOURS = "#D55E00", "#000000", "#0072B2", "#009E73", "#CC79A7", "#E69F00"
ORANGE, BLACK, BLUE, GREEN, PINK, AMBER = COLOURS
SKY, GREY, PALE = "#56B4E9", "#8A929C", "#E3E6EA"

KINDS = BLUE, AMBER, GREEN, PINK, SKY, ORANGE, "#332288", "#999933", "#882255", "#44AA99"
"""Fill colours for categories. The last four are Paul Tol's."""

SPENT_COLOURS = {
    "compute_s": BLUE,
    "edge_s": GREEN,
    "up_s": AMBER,
    "down_s": SKY,
    "exchange_s": PINK,
    "waiting_s": "#C4C9D0",
}
