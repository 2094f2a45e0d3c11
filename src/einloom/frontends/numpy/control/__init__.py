"""Captured control flow.

`rewriting` turns a function's statements into calls of `statements` and `expressions`. On Python's
own values those act as Python does. On traced ones, `branches` and `loops` build a Cond or a Loop,
and `kinds` says how the values that meet there are passed on.
"""
