"""Model calls: the relay that adds the provider's key, and the meter that counts their tokens."""
