"""Brings what earlier releases stored up to the current format, so that no other module knows their formats.

A version is migrated in memory each time that it is read. Its files never change, so a migration that is
interrupted loses nothing. Each step takes the data of one format and returns those of the next.
"""
