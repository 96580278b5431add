"""What users can do, written once for every interface."""
