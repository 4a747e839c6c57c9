"""Addresses, listeners, proxies, and the policy for connections whose target someone else chose."""
