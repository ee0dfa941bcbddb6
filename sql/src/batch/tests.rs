//! The encodings against Arrow itself.
