"""Element types, symbolic shapes, and nets as files describe them."""
