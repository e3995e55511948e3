"""Running a graph. Everything here is a program or a plain function: the drivers do the I/O."""
