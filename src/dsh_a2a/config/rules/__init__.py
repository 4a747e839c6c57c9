"""What each section must satisfy beyond its types. A problem names its key and the fix, and shows no secret."""
