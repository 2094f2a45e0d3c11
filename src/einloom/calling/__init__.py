"""What a function reads and writes, and how a call's arguments are bound to that."""
