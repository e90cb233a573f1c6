"""What the subcommands of `sb3-nature` do. `cli` reads their options."""
