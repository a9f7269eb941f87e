"""Models that ship with doppio."""

from pathlib import Path

# Classifies 8x8 images of handwritten digits: "pixels", float32 [N, 64] from 0 to 16, to "probabilities" [N, 10].
# examples/train_digits.py makes it and credits the data.
DIGITS = Path(__file__).with_name("digits.minidb")
