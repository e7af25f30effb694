"""How good a calibrator is, measured on rows that it did not see."""
