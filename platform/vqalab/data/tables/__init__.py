"""The one reader of tables, and the formats that are a few lines on top of it."""
