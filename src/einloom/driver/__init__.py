"""The list of passes, and what runs it: `build`, `compile_function` and `explain`."""

from einloom.driver.callables import compile_function
from einloom.driver.executable import Executable, autoschedule, build
from einloom.driver.explanation import Explanation, explain
from einloom.driver.pipeline import planned
