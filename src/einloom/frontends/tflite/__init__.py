"""The TFLite door: a model's file, its tables, and then structured ops for each operator."""
