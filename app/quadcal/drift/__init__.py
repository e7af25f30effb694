"""Whether live traffic still looks like the estimate set, from counts alone."""
