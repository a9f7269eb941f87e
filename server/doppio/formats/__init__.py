"""Reading and writing model files, and the meaning of their operators."""
