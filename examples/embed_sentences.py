"""Sentence embeddings from MiniLM, served by doppio. Prints how close each sentence is to the first.

pip install huggingface-hub 'tokenizers>=1' 'tritonclient[grpc]'
hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx --local-dir minilm
doppio serve minilm/onnx/model.onnx &
python embed_sentences.py "A man is playing a guitar." "Someone strums an instrument." "The invoice is overdue."
"""

import argparse

import numpy as np
import tritonclient.grpc as triton
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer


def embed(sentences: list[str], url: str) -> np.ndarray:
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    encodings = tokenizer.compile().encode_batch(sentences, padding=Padding())  # to the longest
    ids, mask = np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings])
    arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    inputs = [triton.InferInput(name, x.shape, "INT64").set_data_from_numpy(x) for name, x in arrays.items()]
    tokens = triton.InferenceServerClient(url).infer("model", inputs).as_numpy("last_hidden_state")
    sums = (tokens * mask[..., None]).sum(axis=1)  # of the tokens that are not padding
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--url", default="127.0.0.1:8001")
    arguments = parser.parse_args()
    embeddings = embed(arguments.sentences, arguments.url)
    for similarity, sentence in zip(embeddings @ embeddings[0], arguments.sentences, strict=True):
        print(f"{similarity:5.2f}  {sentence}")
