"""The search for the fastest formats and schedule. `tuner` is the way in."""
