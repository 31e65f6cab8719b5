"""Read the lines that only repeat another host's as arrays, without running Python for each."""
