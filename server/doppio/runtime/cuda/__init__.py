"""The GPU back end. Only `libraries.load` imports CuPy, so plans can be laid out and inspected without it."""
