"""What an operator can do, with a module for each kind of object."""
