"""What keeps an agent's commands away from the host, and how the host handles what they leave behind."""
