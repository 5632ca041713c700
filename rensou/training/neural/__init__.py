"""The Associative Conversation Model and its seq2seq baseline. docs/associative-model.md describes them."""
