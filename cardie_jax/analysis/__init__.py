"""Tables to conclusions: clustering, profiles, relevance and resampling."""
