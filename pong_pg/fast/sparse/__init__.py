"""The twin of any convolutional network: it computes only where a screen is not empty.

A batch of feature maps is held as one background, which is the layer's response to an empty screen,
and a table with a row for each site that may differ from it. A site is one place in one sample's
map. docs/networks.md explains why this is exact, and `tensor.py` is the place to start reading.
"""
