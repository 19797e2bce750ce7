"""Where options come from: flags, variables and the config file."""
