"""What each operation means, once, for every door."""
