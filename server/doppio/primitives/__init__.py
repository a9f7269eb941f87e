"""The small instruction set that every dialect is lowered to."""
