"""Damaged inputs, which must be refused with an `el.Error` or else read rightly."""
