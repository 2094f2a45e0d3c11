"""Flat functions as plain, scalar C99, which needs nothing but the standard library."""

from einloom.writers.c.functions import c_text
