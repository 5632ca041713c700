"""Stack decoding: translation options, hypothesis expansion, pruning and k-best extraction."""
