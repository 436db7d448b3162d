"""One module a subcommand. Each imports torch only when it runs, so that help is instant."""
