"""What the API and the worker share. In order: `connections`, `observing`, `access`, `intake`, `gate`."""
