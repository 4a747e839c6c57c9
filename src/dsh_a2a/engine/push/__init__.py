"""Push notifications to the webhooks that peers register."""
