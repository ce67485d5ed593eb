"""Score generated sentences with BLEU, ROUGE-L, METEOR, CIDEr, SPICE and BERTScore."""
