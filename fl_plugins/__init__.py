"""Adapters that put sample weights into existing trainers. Each needs its framework's extra."""
