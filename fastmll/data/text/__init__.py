"""Text in any script: tokens, terms, TF-IDF features and static embeddings."""
