"""The `doppio` command."""
