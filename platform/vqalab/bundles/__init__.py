"""Exports, loads and asks bundles: folders that answer questions without a workspace or Ray."""
