"""The checks of `doctor`, which the panel shows too. Each says what it found and how to fix it."""
