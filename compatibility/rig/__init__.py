"""Runs a build of hookwire from the outside, for the recorders and the tests alike."""
