"""What each release stored and offered, and the means to hold a later binary to it."""
