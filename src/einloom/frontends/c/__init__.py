"""The door for numeric kernels in C. `pipeline` lists the steps."""
