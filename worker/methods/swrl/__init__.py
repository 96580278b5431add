"""Sharp-Wave Ripples Learning (Sun, Hu et al.), reconstructed from the paper's text, whose equations we lack."""
