"""Finds the build, the commit or the flags that bring a failure, or mend it."""
