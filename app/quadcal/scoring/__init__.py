"""The scorer interface, and the token arithmetic that any backend needs. Nothing here imports torch."""
