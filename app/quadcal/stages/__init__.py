"""Defines the stages of a version. Each answers the rows that it is sure of, and defers the others."""
