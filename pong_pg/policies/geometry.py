"""The sizes of the Pong networks' layers, which their compiled twins are built around."""

from pong_pg.envs.preprocessing import PONG_SIZE

# The default network: one convolution, as wide as the screen, that slides down it.
KERNEL_ROWS, STRIDE, CHANNELS = 32, 4, 16
OVERLAP = KERNEL_ROWS // STRIDE  # output rows that one pixel reaches
PADDING = KERNEL_ROWS - STRIDE
OUTPUT_ROWS = PONG_SIZE // STRIDE + OVERLAP - 1
KNOT_SPACING = 8  # along x, the kernel is a straight line between knots this far apart
KNOTS = PONG_SIZE // KNOT_SPACING + 1
BANDS = 4  # the output rows are pooled into this many overlapping bands
HIDDEN = 128  # the width of its dense layers
# What a lit pixel of each colour counts in its row, and in its column: about 1 a row or column.
DETAIL_GAINS = ((0.5, 0.125), (0.5, 0.125), (1.0, 0.5))

# The course's network: two square convolutions.
COURSE_KERNEL = 6
COURSE_STRIDES, COURSE_CHANNELS, COURSE_SIZES = (2, 4), (4, 16), (38, 9)
COURSE_GREYS = (184 / 765, 137 / 765, 475 / 765)  # its preprocessing of each colour
