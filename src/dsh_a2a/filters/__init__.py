"""The only changes made to text: control tokens on the way in, secrets on the way out, and escapes for a terminal."""
