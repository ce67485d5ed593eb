"""UMAE (Whitehouse et al., 2023): one finetuned model that answers and explains."""
