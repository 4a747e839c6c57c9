"""What each peer has on disk, its quota, and the reserve that is kept for the store."""
