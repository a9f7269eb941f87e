"""Exports a Hugging Face model to ONNX: `python export_with_pytorch.py MODEL torchscript|dynamo FILE`."""

import sys

import torch
import transformers

CLASSES = {
    "microsoft/resnet-50": transformers.AutoModelForImageClassification,
    "google/vit-base-patch16-224": transformers.AutoModelForImageClassification,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": transformers.AutoModelForSequenceClassification,
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
}


class Logits(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


def export(name, exporter, file):
    model = CLASSES[name].from_pretrained(name)
    model.config.use_cache = False
    if model.main_input_name == "pixel_values":
        inputs, axes = {"pixel_values": torch.randn(2, 3, 224, 224)}, {0: "batch"}
    else:
        mask = torch.ones(2, 9, dtype=torch.int64)
        mask[1, 6:] = 0
        inputs, axes = {"input_ids": torch.randint(1000, (2, 9)), "attention_mask": mask}, {0: "batch", 1: "length"}
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(axes for _ in inputs),)}
    else:
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, axes)}
    module = Logits(model, list(inputs)).eval()
    torch.onnx.export(
        module, tuple(inputs.values()), file, input_names=list(inputs), output_names=["logits"], **options
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    export(*sys.argv[1:])
