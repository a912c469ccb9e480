"""The subcommands. Each module registers its parsers; handlers translate and delegate."""
