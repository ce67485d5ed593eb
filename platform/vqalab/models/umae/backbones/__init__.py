"""Pretrained vision-language models behind one interface, which `base.Vlm` defines."""
