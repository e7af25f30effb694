"""Tries QuadCal on a real GPU: its scores at every batch length, a whole job, and its speed.

Every model has random weights, so nothing is downloaded. It ends within ten minutes.
"""
