"""The door for numeric kernels in C. `kernels` lists the steps."""
