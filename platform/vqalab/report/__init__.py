"""A study's statistics, tables, notes and page, made from the records in `study.records`."""
