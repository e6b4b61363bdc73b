"""An ordinary module, unchanged. splitbed traces it, and splits it into ten blocks."""

import timm


def build(classes=10, channels=1):
    return timm.create_model(
        "resnet18.a1_in1k", pretrained=True, num_classes=classes, in_chans=channels
    )
