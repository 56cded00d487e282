"""How a copy can relate to an image. This stands apart from the search, which loads Numba."""

REPEAT = 0  # It is earlier in the same split.
EARLIER = 1  # It is in an earlier split.
LATER = 2  # It is in a later split.
CONFLICT = 3  # It has another label.
