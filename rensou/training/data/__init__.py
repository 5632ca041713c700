"""Loading of datasets and pair files into a tokenised corpus."""
