"""The reference interpreter for both IRs. No part of the compiler that it checks runs it."""

from einloom.interp.entry import interpret
from einloom.interp.evaluation import evaluate
