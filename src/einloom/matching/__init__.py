"""Match, transform and replace: loop nests become calls to routines and instructions."""

from einloom.matching.search import Match, Matching, Miss, match
from einloom.schedule.patterns import Pattern
