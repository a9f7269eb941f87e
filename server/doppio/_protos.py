"""Message classes for the contracts in protos/, built from the descriptor sets that the build installs."""

import functools
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from doppio import _native


@functools.cache
def pool(contract: str) -> descriptor_pool.DescriptorPool:
    """A private pool for `<contract>.proto`: tritonclient and Caffe2 claim the same names in the default one."""
    path = Path(_native.__file__).parent / "_descriptors" / f"{contract}.binpb"
    private = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file:
        private.Add(file)
    return private


def message_class(contract: str, full_name: str) -> Any:
    return message_factory.GetMessageClass(pool(contract).FindMessageTypeByName(full_name))
