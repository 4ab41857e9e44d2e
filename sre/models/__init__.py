"""The maths, on plain arrays. docs/method.md gives the notation."""
