"""Image and text embeddings from transformers models, and the visual relevance of turns."""
