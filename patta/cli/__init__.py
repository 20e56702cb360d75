"""The `patta` command. `app` declares it, and imports the rest only when a command runs."""
