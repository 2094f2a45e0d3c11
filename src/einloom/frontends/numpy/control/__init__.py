"""Captured control flow.

`rewriting` turns a function's statements and expressions into calls of what `runtime` lists. On
Python's own values those act as Python does. On traced ones, `branches` and `loops` build a Cond or
a Loop. Where paths meet, `unifying` finds the kind of each value, which says how it is passed on.
"""
