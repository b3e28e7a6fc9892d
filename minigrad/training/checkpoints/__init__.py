"""Resuming a run: its `checkpoint` file, and the user's own `variables` that go into it."""
