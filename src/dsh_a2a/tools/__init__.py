"""The tools that the host lends an agent."""
