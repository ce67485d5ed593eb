"""Runs that go on without the machine that started them."""
