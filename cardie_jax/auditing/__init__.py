"""From photos to clusters, relevance and health."""
