"""Types, shapes, options and trees: what every other layer uses."""
