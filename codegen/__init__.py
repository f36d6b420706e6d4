"""Generates the payload types of the four SDKs from the catalogue of hooks."""
