"""Finding tasks by what was asked, or by their id. `words` says what matches, and `index` makes `query` quick."""
