"""Decoding ordinary baseline JPEGs, for two jobs that need less than a whole decode.

`eighth` checks a file and shrinks it to 1/8 scale. `window` decodes only the part that a crop
keeps. Both give exactly libjpeg-turbo's pixels. They only ever accept: on anything unusual they
give up, and libjpeg has the last word.
"""
