"""What is done with a release's binary to pin it. The tests never import this."""
