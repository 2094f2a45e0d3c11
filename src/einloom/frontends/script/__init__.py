"""TensorIR's script and tensor expressions: the door through which users write loops themselves."""
