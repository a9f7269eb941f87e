import pytest

import doppio
from doppio.formats.reading import read_model


def refusal(path, **options):
    """The message with which a model is refused, checked to be one line that names the path."""
    with pytest.raises(doppio.Error) as raised:
        read_model(path, **options)
    message = str(raised.value)
    assert message.isprintable()
    assert str(path) in message
    return message
