"""Prints timm's logits for the example's first two chequerboards, as `reference.txt` has them."""

import timm
import torch

row, column = torch.meshgrid(torch.arange(224), torch.arange(224), indexing="ij")
light = torch.tensor([2.0, 1.0, 0.5]).view(3, 1, 1)
boards = [(row // square + column // square) % 2 == 1 for square in (8, 16)]
images = torch.stack([torch.where(board, light, -1.0) for board in boards])
with torch.no_grad():
    for logits in timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(images):
        print(*(f"{logit:.4f}" for logit in logits))
