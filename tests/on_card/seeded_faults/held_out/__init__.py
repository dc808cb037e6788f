"""The set that plays no part in developing `verify`. Once a case has shaped `verify`, the set is no longer held out.

A fault's line ends with an input on which it is wrong: the sizes for `make`, and then any changes to the arguments.
"""
