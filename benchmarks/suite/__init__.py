"""The benchmark problems, and the asv suite that tracks them."""
