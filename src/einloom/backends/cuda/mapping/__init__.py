"""From flat loops to a program for the host, and the code that each thread of a kernel runs."""
