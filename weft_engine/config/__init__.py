"""Settings, and the places where Weft keeps things."""
