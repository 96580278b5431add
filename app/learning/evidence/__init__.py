"""What the samples can show about the answers: groups, leaving out, calibration, paired tests."""
