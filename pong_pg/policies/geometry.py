"""The sizes of the Pong networks' convolutions, which their compiled twins are built around."""

from pong_pg.envs.preprocessing import PONG_SIZE

# The default network: one convolution, as wide as the screen, that slides down it.
KERNEL_ROWS, STRIDE, CHANNELS = 32, 4, 16
OVERLAP = KERNEL_ROWS // STRIDE  # output rows that one pixel reaches
PADDING = KERNEL_ROWS - STRIDE
OUTPUT_ROWS = PONG_SIZE // STRIDE + OVERLAP - 1
KNOT_SPACING = 8  # along x, the kernel is a straight line between knots this far apart
KNOTS = PONG_SIZE // KNOT_SPACING + 1
BANDS = 4  # the output rows are pooled into this many overlapping bands

# The course's network: two square convolutions.
COURSE_KERNEL = 6
COURSE_STRIDES, COURSE_CHANNELS, COURSE_SIZES = (2, 4), (4, 16), (38, 9)
COURSE_GREYS = (184 / 765, 137 / 765, 475 / 765)  # its preprocessing of each colour
