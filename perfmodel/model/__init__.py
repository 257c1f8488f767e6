"""A device's costs: their file, and the prices, intervals and specs that follow from them."""
