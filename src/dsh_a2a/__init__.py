"""Publish DeepSeek Harness agents over A2A 1.0 and 0.3, and let them call remote A2A agents."""
