"""The default workspace, in a module that the command line can import without delay."""

DEFAULT_WORKSPACE = "workspace"
