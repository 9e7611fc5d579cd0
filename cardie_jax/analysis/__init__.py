"""Statistics on tables: clustering, trees, intervals, scenes and resampling rules."""
