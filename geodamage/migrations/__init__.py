"""The only code that knows an earlier format. Each is brought to today's as it is opened.

    Release    Output folder    Model    Dataset    Pipeline file
    0.1.0      1                1        1          1
    0.2.0      2                2        2          1
    0.3.0      3                3        2          2

A dataset of format 1 is one of format 2 with no cover windows, and so needs no code.
"""
