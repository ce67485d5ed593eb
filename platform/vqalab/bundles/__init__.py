"""Self-contained folders that answer questions without a workspace or Ray."""
