"""The `psi` command, and what it shares with `fedrw`'s."""
