"""Seeds: small valid models on which a pass may fire, and the regions of them that it rewrites."""
