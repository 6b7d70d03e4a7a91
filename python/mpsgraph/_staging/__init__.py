"""The one cache of programs, for front ends that record a graph anew each time."""
