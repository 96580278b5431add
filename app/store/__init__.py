"""Tables, queries and blobs. Nothing here imports torch."""
