"""Questions → prompts → calls; logits → answers. No I/O, and no OpenVINO."""
