"""PTX at run time: the driver, arrays on a device, and calls."""
