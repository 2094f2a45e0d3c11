"""Raw loops from any door become counted loops, private scalars, folds and guards."""
