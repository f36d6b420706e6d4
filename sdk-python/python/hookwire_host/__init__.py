"""Runs one unmodified Hermes plugin as a sidecar. The broker launches it for `hermes_plugin:`."""
