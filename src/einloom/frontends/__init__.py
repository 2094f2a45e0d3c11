"""The doors into the compiler. Each parses, promotes types and words errors."""
