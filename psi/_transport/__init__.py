"""Carrying a party's messages between machines: identities, TLS links, and the loop over them."""
